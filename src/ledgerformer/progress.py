"""How long jobs say how far they are."""

from collections.abc import Callable

# Called with a stage's name and the share of it that is done, possibly from several threads.
Progress = Callable[[str, float], None]


def silent(stage: str, done: float) -> None:
    """Report nothing."""


def shared(progress: Progress, stage: str, parts: int) -> list[Callable[[float], None]]:
    """One callback for each equal part of a stage."""
    shares = [0.0] * parts

    def callback(part: int) -> Callable[[float], None]:
        def report(done: float) -> None:
            shares[part] = done
            progress(stage, sum(shares) / parts)

        return report

    return [callback(part) for part in range(parts)]
