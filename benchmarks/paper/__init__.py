"""The experiments of both papers. Each part has `run(out, quick) -> list[Finding]`."""
