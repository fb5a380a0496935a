import sys
import unittest
from pathlib import Path

# `linguine build` writes the `linguine` module and the project's packages here.
sys.path += [str(Path(__file__).parent / ".linguine" / folder) for folder in ("python", "packages")]

from app import app
from linguine import Request


class Greeting(unittest.TestCase):
    def test_greets_by_name(self):
        self.assertEqual(app(Request("/?name=you")).text, "hello, you\n")
