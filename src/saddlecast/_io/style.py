"""The look that all of the package's pictures share."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure

# The palette of Okabe and Ito, which stays distinct under colour blindness.
COLOURS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#56B4E9", "#E69F00", "#555555"
BLUE, ORANGE, GREEN, PINK, _, _, GREY = COLOURS


def panels(columns: int = 1, *, width: float = 5.6, height: float = 3.8) -> tuple[Figure, list[Axes]]:
    """A row of styled axes, each `width` by `height` inches, on a figure that pyplot does not track."""
    figure = Figure(figsize=(width * columns, height), layout="constrained")
    return figure, [_styled(figure.add_subplot(1, columns, i + 1)) for i in range(columns)]


def axes_or_new(ax: Axes | None) -> Axes:
    """The user's own axes, or new ones that pyplot will show."""
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return _styled(pyplot.subplots(layout="constrained")[1])


def literal(text: object) -> str:
    """A user's text as a label in which Matplotlib will find no formula."""
    return str(text).replace("$", r"\$")


def _styled(ax: Axes) -> Axes:
    ax.set_prop_cycle(color=COLOURS)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="#000000", alpha=0.08)
    ax.set_axisbelow(True)
    return ax
