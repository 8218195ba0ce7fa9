"""The HTTP server, its page and the report. The commands and routes are public; these modules are not."""
