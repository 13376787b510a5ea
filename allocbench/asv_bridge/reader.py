"""An asv plugin for recording a finished run: it calls the `track_*` methods in asv's own process.

They only read the run's file then, and a fork for each of a thousand values would take a minute.
"""

from __future__ import annotations

import json
import math
import traceback
from functools import cache
from pathlib import Path

from asv import runner
from asv_runner.discovery import get_benchmark_from_name

_benchmark = cache(get_benchmark_from_name)


class InProcess(runner.Spawner):
    def run(
        self,
        name: str,
        params_str: str,
        profile_path: str,
        result_file_name: str,
        timeout: float,
        cwd: str,
    ) -> tuple[str, int]:
        """Returns the output and the exit code that a process would have had."""
        method, _, index = name.partition("-")
        try:
            benchmark = _benchmark(self.benchmark_dir, method)
            benchmark.set_param_idx(int(index))
            skipped = benchmark.do_setup()
            result = math.nan if skipped else benchmark.do_run()
        except Exception:
            return traceback.format_exc(), 1
        Path(result_file_name).write_text(json.dumps(result))
        return "", 0


def setup() -> None:
    """asv's hook for a plugin that has been loaded."""
    runner.get_spawner = lambda env, benchmark_dir, launch_method: InProcess(env, benchmark_dir)
