"""Runs modules of rdma-core's suite, which is in tests/ beside this, and saves the outcome.

Usage: rdma_core_runner.py OUTCOME.json MODULE...
"""

import json
import random
import sys
import unittest
from pathlib import Path

outcome, *modules = sys.argv[1:]
del sys.argv[1:]
sys.path.append(str(Path(__file__).with_name("tests")))
__import__("args_parser").parser.parse_args()

random.seed(1)  # The suite draws its sizes and attributes at random.
suite = unittest.defaultTestLoader.loadTestsFromNames(f"tests.{module}" for module in modules)
result = unittest.TextTestRunner(warnings="ignore").run(suite)
Path(outcome).write_text(json.dumps({
    "passed": result.testsRun - len(result.skipped),
    "skipped": [f"{test.id()}: {reason}" for test, reason in result.skipped],
}))
sys.exit(not result.wasSuccessful())
