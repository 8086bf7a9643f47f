"""``elsewise simulate``."""

from typing import Annotated

import typer
from typer import Option

import elsewise as ew
from elsewise.cli.options import Json, Seed
from elsewise.cli.output import announce

app = typer.Typer(no_args_is_help=True, help="Write a simulated log.")

Out = Annotated[str, Option(metavar="FILE", help="A .csv, .parquet or .jsonl file to write.")]


@app.command()
def ads(
    out: Out,
    rows: Annotated[int, Option(help="How many visits to log.")] = 200_000,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Banner ads with rare clicks; the context is hour, gender and topic."""
    from elsewise.logs.writing import check_table_path, write_table

    check_table_path(out)
    simulation = ew.simulate(rows, seed=seed)
    write_table([simulation.frame], out)
    logged, best = simulation.logged_value, simulation.best_value
    announce(
        f"Wrote {rows:,} rows to {out}. The logging policy's true click rate is {logged:.4f}, "
        f"and the best possible is {best:.4f}.",
        {"rows": rows, "truth": {"logged": logged, "best": best}},
        json,
    )
