"""What a cut-off would do: bad rates and losses by approval rate, swap sets, and a second look."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ledgerformer.data.arrays import Array
from ledgerformer.evaluate.metrics import compare, defined
from ledgerformer.evaluate.tasks.judge import chart

RATES = np.arange(1, 21) / 20
SECOND_LOOKS = (0.1, 0.25, 0.5)  # shares of the incumbent's declines


class Queue:
    """Applicants from the safest on."""

    def __init__(self, risk: Array) -> None:
        self.level = np.unique(risk, return_inverse=True)[1]

    def approved(self, weight: Array, rate: float) -> Array:
        """The chance that each is approved at this rate. Ties at the cut-off share the last places."""
        sizes = np.bincount(self.level, weight)
        room = rate * sizes.sum() - (sizes.cumsum() - sizes)
        return np.asarray((room / np.maximum(sizes, 1e-300)).clip(0, 1)[self.level])


@dataclass(frozen=True)
class Lending:
    """Of labelled rows, and each arm's risk for them."""

    label: Array
    weight: Array
    exposure: Array | None
    customers: Array
    risks: Mapping[str, Array]

    def figures(self, rate: float, challenger: str, incumbent: str, seed: int) -> dict[str, Any]:
        queues = {arm: Queue(risk) for arm, risk in self.risks.items()}
        books = {
            arm: [self._book(queue.approved(self.weight, at)) for at in RATES]
            for arm, queue in queues.items()
        }
        titles = {"bad_rate": "Bad rate"} | (
            {} if self.exposure is None else {"loss_rate": "Share of exposure gone bad"}
        )

        def measure(queue: Queue) -> Any:
            return lambda weight: {
                name: self._book(queue.approved(weight, rate), weight)[name] for name in titles
            }

        measures = {arm: measure(queue) for arm, queue in queues.items()}
        new, old = (queues[arm].approved(self.weight, rate) for arm in (challenger, incumbent))
        both, declined = np.minimum(new, old), self.weight * (1 - old)
        swaps = {
            "both": both,
            "swapped_in": new - both,
            "swapped_out": old - both,
            "neither": 1 - np.maximum(new, old),
        }
        return {
            "approval_rate": rate,
            "challenger": challenger,
            "incumbent": incumbent,
            "metrics": titles,
            **compare(measures, self.weight, self.customers, incumbent, seed, 200),
            "charts": [
                chart(
                    title,
                    "Approval rate",
                    f"{title} among approved",
                    {arm: (RATES, [at[name] for at in own]) for arm, own in books.items()},
                )
                for name, title in titles.items()
            ],
            "swap_sets": {name: self._defined(chance) for name, chance in swaps.items()},
            "second_look": [
                {"share_of_declines": share, "book": self._defined(old + added[challenger])}
                | {
                    "added": self._defined(added[challenger]),
                    "incumbent_added": self._defined(added[incumbent]),
                }
                for share in SECOND_LOOKS
                for added in [
                    {
                        arm: (1 - old) * queues[arm].approved(declined, share)
                        for arm in (challenger, incumbent)
                    }
                ]
            ],
        }

    def _book(self, chance: Array, weight: Array | None = None) -> dict[str, float]:
        weight = self.weight if weight is None else weight
        taken = weight * chance
        with np.errstate(invalid="ignore"):
            found = {
                "share": taken.sum() / weight.sum(),
                "bad_rate": (taken * self.label).sum() / taken.sum(),
            }
            if self.exposure is not None:
                lent, lost = ((taken * self.exposure * own).sum() for own in (1, self.label))
                found |= {"exposure": lent, "loss": lost, "loss_rate": lost / lent}
        return found

    def _defined(self, chance: Array) -> dict[str, float | None]:
        return {name: defined(value) for name, value in self._book(chance).items()}
