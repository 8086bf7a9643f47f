"""The command's start-up, beside the imports that it cannot do without."""

import compileall

import elsewise as ew
from workloads.measuring import Row, process

EMPTY_APP = """
import typer
app = typer.Typer(add_completion=False)
app.command()(lambda: None)
app()
"""


def rows(bench):
    compileall.compile_dir(ew.__path__[0], quiet=2)  # as installing does, and has for the peers
    ours, theirs = bench.medians(
        process("-m", "elsewise", "--help"), process("-c", EMPTY_APP, "--help")
    )
    yield Row(
        work="`elsewise --help`", peer="an empty Typer app", ours=ours, theirs=theirs, within=1.5
    )

    path, imports = bench.folder / "log.csv", "import polars, scipy.special"
    ew.simulate(2_000, seed=0).frame.write_csv(path)
    ours, theirs = bench.medians(
        process("-m", "elsewise", "evaluate", path, "--target", "uniform"), process("-c", imports)
    )
    yield Row(
        work="`elsewise evaluate` on 2,000 rows",
        peer=f"`{imports}`",
        ours=ours,
        theirs=theirs,
        within=2,
    )
