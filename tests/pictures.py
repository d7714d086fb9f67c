"""What a picture says."""

from typing import NamedTuple
from unittest import mock

from IPython.core.formatters import DisplayFormatter

import workbench as wb
from workbench.views.sheet import Sheet


class Words(NamedTuple):
    title: str
    subtitle: str
    texts: list  # All the rest, which is drawn as outlines and so cannot be read off the figure.


def words_in(result):
    with (
        mock.patch.object(Sheet, "text", autospec=True, side_effect=Sheet.text) as single,
        mock.patch.object(Sheet, "labels", autospec=True, side_effect=Sheet.labels) as many,
    ):
        title, subtitle = (each.get_text() for each in wb.views.draw(result).axes[0].texts)
    texts = [call.args[3] for call in single.call_args_list]
    return Words(title, subtitle, texts + [t for call in many.call_args_list for t in call.args[3]])


def outputs_of(explorer):
    """The data and the metadata of each output that it gives a notebook."""
    with mock.patch("workbench.course.asleep.publish_display_data") as published:
        assert DisplayFormatter().format(explorer) == ({}, {})
    return [each.args for each in published.call_args_list]
