"""A credit report with one row per account, read as one row per account and month."""

from fnmatch import fnmatchcase

import polars as pl

from ledgerformer.data.labels import naturally
from ledgerformer.data.source import Source, fold
from ledgerformer.errors import InputError, suggest
from ledgerformer.spec import Stream

BACK = " back"  # the column of months before the row's time. A folded name never starts with a space
MAX_MONTHS = 600


def source_of(stream: Stream, name: str) -> Source:
    return (Unfolded if stream.history else Source)(stream, f"streams.{name}")


class Unfolded(Source):
    """The columns that `history` names become one field each. The account's other columns repeat."""

    def __init__(self, stream: Stream, place: str) -> None:
        super().__init__(stream, place)
        groups = {
            field: [column for pattern in patterns for column in self._matches(fold(pattern), field)]
            for field, patterns in stream.history.items()
        }
        used = {column for columns in groups.values() for column in columns}
        for role in ("key", "time", "account", "snapshot", "known_at"):
            if (column := fold(getattr(stream, role) or "")) in used:
                raise self.problem(column, f"{place}.history takes in the {role}. Narrow its pattern.")
        months = {}
        for field, columns in groups.items():
            if fold(field) in self.names.keys() - used:
                raise self.problem(fold(field), f"{place}.history would replace it. Use another name there.")
            own = self._split(columns[0], stream) if len(columns) == 1 else pl.concat_list(_named(*columns))
            months[fold(field)] = own if stream.history_order == "newest_first" else own.list.reverse()
        self.names = {column: name for column, name in self.names.items() if column not in used}
        frame = self.frame.select(_named(*self.names), **months)
        count = pl.max_horizontal(pl.lit(1), *(_named(field).list.len() for field in months))
        with self._reading():
            if (frame.select(count.max()).collect(engine="streaming").item() or 0) > MAX_MONTHS:
                raise InputError(f"{self.title}: {place}.history has more than {MAX_MONTHS} months. Cut it.")
        frame = frame.with_columns(pl.int_ranges(count).alias(BACK))
        frame = frame.with_columns(_named(*months).list.gather(pl.col(BACK), null_on_oob=True))
        frame = frame.explode(_named(BACK, *months))
        text = _named(*months) & pl.selectors.string()
        frame = frame.with_columns(text.str.strip_chars().replace("", None))
        # A month without a value was not reported. The newest stays, as it stands for the account.
        self.frame = frame.filter((pl.col(BACK) == 0) | pl.any_horizontal(_named(*months).is_not_null()))
        self.names |= {fold(field): field for field in groups}

    def _matches(self, pattern: str, field: str) -> list[str]:
        found = [pattern] if pattern in self.names else [c for c in self.names if fnmatchcase(c, pattern)]
        if not found:
            raise InputError(
                f"{self.title}: no column '{pattern}' for {self.place}.history.{field}. "
                f"{suggest(pattern, self.names.values())}"
            )
        return sorted(found, key=naturally)

    def _split(self, column: str, stream: Stream) -> pl.Expr:
        text, split = _named(column).as_expr(), stream.history_split
        with self._reading():
            typed = (
                self.frame.collect_schema()[column] != pl.String
                and self.frame.select(text.count()).collect().item()
            )
        text = text.cast(pl.String).fill_null("")
        if typed:
            raise self.problem(column, "a status string must be text, as a number loses its leading zeros.")
        if not split.isdecimal():
            return text.str.split(split)
        odd = text.str.contains("[,;|]") | (text.str.len_chars() % int(split) != 0)
        with self._reading():
            found = self.frame.select(text).filter(odd).head(1).collect(engine="streaming")
        if len(found):
            raise self.problem(
                column,
                f"'{found.item()[:40]}' is not a run of statuses of {split} character{'s' * (split != '1')}. "
                f"Set {self.place}.history_split to their width, or to what separates them.",
            )
        return text.str.extract_all(f".{{{split}}}")


def _named(*columns: str) -> pl.selectors.Selector:
    return pl.selectors.by_name(*columns)
