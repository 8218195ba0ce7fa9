"""The one reader and writer of tables, and the one reader of TOML.

Reading accepts what spreadsheets and loggers save, and refuses what it would have to guess at. A table is a
CSV file, a workbook or a pandas object. Its rows are numbered as a spreadsheet numbers them. A file holds at
most MAX_BYTES, MAX_ROWS and MAX_COLUMNS, and its header comes after at most MAX_TITLE_ROWS.
"""

from safebo._tables.layout import MAX_COLUMNS, MAX_ROWS, MAX_TITLE_ROWS, name_key
from safebo._tables.reading import Column, Table, read_table
from safebo._tables.sources import is_frame
from safebo._tables.text import MAX_BYTES
from safebo._tables.toml import read_toml
from safebo._tables.writing import format_table, write_table

__all__ = [
    "MAX_BYTES",
    "MAX_COLUMNS",
    "MAX_ROWS",
    "MAX_TITLE_ROWS",
    "Column",
    "Table",
    "format_table",
    "is_frame",
    "name_key",
    "read_table",
    "read_toml",
    "write_table",
]
