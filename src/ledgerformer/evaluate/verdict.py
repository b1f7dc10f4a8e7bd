"""The report's first sentences."""

from collections.abc import Mapping
from typing import Any

from ledgerformer.evaluate.book import FILES
from ledgerformer.evaluate.tasks.judge import LOWER_IS_BETTER, Judge
from ledgerformer.model.fitting import Fitted

FOUR_FIFTHS, MISCALIBRATED = 0.8, 0.2


def verdict_of(arm: str, other: str, lift: dict[str, float | None], judge: Judge, where: str) -> str:
    (lead, title), (value, low, high), s = (
        next(iter(judge.titles.items())),
        lift.values(),
        "s" * (arm != "trees"),
    )
    if value is None or low is None or high is None:
        return f"The {arm} and the {other} cannot be compared: {title} is undefined {where}."
    size, be = f"{value:+.4f} {title} (95% interval {low:+.4f} to {high:+.4f})", "is" if s else "are"
    if low <= 0 <= high:
        return f"The lift is not distinguishable from zero: the {arm} {be} {size} from the {other} {where}."
    better = (low > 0) != (lead in LOWER_IS_BETTER)
    return f"The {arm} {f'beat{s}' if better else f'{be} worse than'} the {other} {where}: {size}."


def choice_of(fitted: Fitted, fusion: str) -> str:
    if fusion == "late":
        return "The hybrid ships, as model.fusion is late: it is the trees with the network's embedding."
    if fusion != "stack":
        return f"The network ships, as model.fusion is {fusion}."
    if fitted.predictor.shipped == "trees":
        return "The trees ship: on validation, the hybrid showed no gain over them."
    return f"The hybrid ships: on validation, its loss is {fitted.gain:.1f} standard errors below the trees'."


def summary_of(report: Mapping[str, Any]) -> list[str]:
    """What a head of risk needs after the verdict, a sentence each."""
    found, shipped = [report["champion"]["verdict"]] if "champion" in report else [], report["shipped"]
    if policy := report.get("policy"):
        new, old = (policy["arms"][policy[side]]["bad_rate"]["value"] for side in ("challenger", "incumbent"))
        found.append(
            f"Approving {policy['approval_rate']:.0%}, the bad rate is {new:.2%} "
            f"by the {policy['challenger']} and {old:.2%} "
            f"by the {policy['incumbent']}{', which ship' * (shipped == policy['incumbent'])}."
        )
        predicted, observed = report["mean_score"], report["base_rate"]
        off = abs(predicted - observed) > MISCALIBRATED * observed
        advice = ": check its calibration" * off
        found.append(f"The model expects {predicted:.2%} to go bad, and {observed:.2%} did{advice}.")
    lead, title = next(iter(report["metrics"].items()))
    thin, overall = report["segments"].get(FILES, {}).get("thin"), report["arms"][shipped][lead]["value"]
    if thin and None not in (overall, value := thin["arms"][shipped]["value"]):
        found.append(f"For thin files its {title} is {value:.3f}, against {overall:.3f} overall.")
    if len({own["period"] for own in report["vintages"]}) > 1:
        worst = max(report["vintages"], key=lambda own: (own["shifted"], own["psi"]))
        state = "has shifted" if worst["shifted"] else "shows no clear shift"
        found.append(
            f"The score {state} across vintages: its PSI reaches {worst['psi']:.2f} in {worst['period']}."
        )
    for column, groups in report["fairness"].items():
        ratios = {
            name: own["approval_ratio"]
            for name, own in groups.items()
            if own.get("approval_ratio") is not None
        }
        if len(ratios) > 1:
            name = min(ratios, key=ratios.__getitem__)
            flag = ", under four fifths" * (ratios[name] < FOUR_FIFTHS)
            found.append(f"By {column}, the lowest approval ratio is {ratios[name]:.2f}, for '{name}'{flag}.")
    return found
