"""Benchmark tasks."""

from safebo.envs.registry import make_task

__all__ = ["make_task"]
