"""The Python entry points: each joins the layers below into one job."""
