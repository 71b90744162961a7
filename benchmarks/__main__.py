"""`make bench`: runs the named benchmarks, or all of them, and prints a table for each."""

import argparse
import importlib
import os
import pkgutil
from pathlib import Path

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tests.support import TOOLS

VERDICTS = {True: Text("met", "green"), False: Text("MISSED", "bold red"), None: Text("")}


def main():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    known = [module.name for module in modules if not module.name.startswith("_")]
    parser = argparse.ArgumentParser(prog="make bench ARGS=")
    parser.add_argument("names", nargs="*", help=f"some of: {', '.join(known)}")
    parser.add_argument("--traces", type=Path, metavar="FOLDER", help="real traces, for warm")
    parser.add_argument("--garm", type=Path, metavar="FILE", help="a GARM binary, for garm")
    parser.add_argument("--plain-http", action="store_true", help="no TLS, for guests")
    parser.add_argument("--cases", nargs="+", metavar="CASE", help="only these, for first_step")
    parser.add_argument("--rounds", type=int, metavar="N", help="of each case, for first_step")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(known)):
        parser.error(f"no benchmark {', '.join(unknown)}; there are: {', '.join(known)}")
    os.environ["PATH"] += f"{os.pathsep}{TOOLS / 'bin'}"
    for name in options.names or known:
        table = Table("What", "Measured", "Target", "", title=name)
        for result in importlib.import_module(f"benchmarks.{name}").run(options):
            cells = (result.what, result.measured, result.target)
            table.add_row(*map(Text, cells), VERDICTS[result.met])
        Console().print(table)


main()
