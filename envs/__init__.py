"""Benchmark tasks."""

from safebo.envs.registry import make_task
from safebo.envs.table import TableTask, load_table_task, table_task

__all__ = ["TableTask", "load_table_task", "make_task", "table_task"]
