"""Showing a campaign while it runs."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from rich.live import Live
from rich.table import Table
from rich.text import Text

from duoscope.host.progress import console, notice
from duoscope.results.trial import Trial, shown
from duoscope.workflows.tune.campaign import SettingsCampaign

_MOST_ROWS = 15


@contextmanager
def showing_trials(campaign: SettingsCampaign) -> Iterator[None]:
    """In a terminal, a live table of the running and the best trials; elsewhere, a line for each that ends."""
    header = ["trial", *campaign.plan.space.parameters, "state", campaign.journal.metric, "fresh seeds"]
    if console.is_terminal:
        table = partial(_table, header, campaign)
        with Live(console=console, get_renderable=table, refresh_per_second=2, redirect_stdout=False):
            yield
    else:
        campaign.on_change = partial(_print_line, header)
        yield


def _print_line(header: list[str], trial: Trial) -> None:
    notice(", ".join(f"{name} {cell}" for name, cell in zip(header, _cells(trial), strict=True) if cell))


def _table(header: list[str], campaign: SettingsCampaign) -> Table:
    trials = sorted(campaign.trials, key=lambda trial: (trial.has_ended, -(trial.score or 0), -trial.number))
    caption = f"{sum(trial.has_ended for trial in trials)} ended in {campaign.journal.elapsed:.0f} s"
    table = Table(*header, box=None, caption=caption, caption_justify="left")
    for trial in trials[:_MOST_ROWS]:
        table.add_row(*map(Text, _cells(trial)))
    return table


def _cells(trial: Trial) -> list[str]:
    percent, latest_score = max(trial.curve.items(), default=(0, None))
    score = latest_score if trial.score is None else trial.score
    return [
        str(trial.number),
        *map(shown, trial.values.values()),
        f"{trial.state} {percent}%" if trial.state in ("running", "pruned") else trial.state,
        "" if score is None else f"{score:.3f}",
        " ".join(f"{fresh:.3f}" for fresh in trial.fresh_scores),
    ]
