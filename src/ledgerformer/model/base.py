"""A pretrained backbone, and whether a task's tables fit it."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

from ledgerformer.data.dataset import Schema
from ledgerformer.data.decisions import PARTS, TEST, VALID
from ledgerformer.data.events import Layout
from ledgerformer.data.fields import Field
from ledgerformer.data.source import fold
from ledgerformer.data.tables import Tables
from ledgerformer.data.times import day_of
from ledgerformer.errors import InputError
from ledgerformer.nn.design import Shape
from ledgerformer.spec import Table
from ledgerformer.spec.task import INCOMING


@dataclass(frozen=True)
class Base:
    schema: Schema  # of the tables that it reads
    shape: Shape
    objective: str
    latest: int  # when the last event that it saw became known
    # Customers whose lot under this seed is below this share were left out of its training.
    seed: int
    held_share: float
    weights: dict[str, Any]  # arrays
    head: dict[str, Any] = dataclasses.field(default_factory=dict)  # of a `next` base: what guesses tokens
    sizes: dict[str, int] = dataclasses.field(default_factory=dict)  # the events that it read of each stream

    def require_fit(self, tables: Tables) -> None:
        """Refuse tables with other streams or columns, and list every difference."""
        found = {name: reader for name, reader in tables.streams.items() if reader.keys is tables.customers}
        found |= {"profile": tables.profile} if tables.profile and self.schema.profile else {}
        odd = [f"{name} is new" for name in found if name not in self.shape.tables]
        for name in (name for name in self.shape.tables if not name.endswith(INCOMING)):
            if name not in found:
                odd.append(f"{name} is missing{', as it has another key' * (name in tables.streams)}")
                continue
            reader, tokeniser = found[name], self.schema.tokenisers[name]
            known = {fold(field.name): field.name for field in tokeniser.fields}
            inputs = tables.inputs(reader.source, list(reader.source.names))
            for column in known.keys() - set(inputs):
                state = "not an input" if column in reader.source.names else "missing"
                odd.append(f"{name}.{known[column]} is {state}")
            for column in set(inputs) - known.keys() - set(map(fold, tokeniser.ids)):
                odd.append(f"{name}.{reader.source.names[column]} is new")
            for role in ("account", "counterparty") if name in self.schema.streams else ():
                if (named := bool(getattr(reader.source.table, role))) != (
                    role in self.schema.streams[name].roles
                ):
                    odd.append(f"{name} has {'the' if named else 'no'} {role} key, unlike the base")
            special = {fold(column): codes for column, codes in reader.source.table.special.items()}
            for number in tokeniser.numbers:
                if special.get(fold(number.name), []) != number.special and fold(number.name) in inputs:
                    odd.append(f"{name}.{number.name} has other special codes")
        _refuse(odd)

    def reading(self, tables: Tables) -> Schema:
        """The base's schema, with the task's own zones and limits on history."""

        def zoned(layout: Layout, table: Table) -> Layout:
            zone = table.zone or tables.clock.zone
            return replace(
                layout, clocks={role: replace(own, zone=zone) for role, own in layout.clocks.items()}
            )

        task, profile, streams = tables.task, self.schema.profile, {}
        for name, stream in self.schema.streams.items():
            spec = task.streams[name.removesuffix(INCOMING)]
            layout = zoned(stream.layout, spec)
            streams[name] = replace(stream, layout=layout, lookback=spec.lookback, max_events=spec.max_events)
        request = replace(self.schema.request, clocks={"time": tables.clock})
        return Schema(streams, zoned(profile, task.profile) if profile and task.profile else None, request)

    def require_unseen_period(self, tables: Tables) -> None:
        zone = tables.clock.zone
        for part in (TEST, VALID):
            if len(rows := tables.outcomes.rows(part)) and (start := tables.as_of[rows].min()) <= self.latest:
                raise InputError(
                    f"The base has seen events up to {day_of(self.latest, zone)}, "
                    f"and the {PARTS[part]} period "
                    f"starts on {day_of(start, zone)}. Pretrain it with pretrain.until={day_of(start, zone)}."
                )

    def lend(self, schema: Schema) -> Schema:
        """A task's own schema, with the base's vocabularies."""
        odd = []
        for name in self.shape.tables:
            own = {fold(field.name): field for field in schema.tokenisers[name].fields}
            for field in self.schema.tokenisers[name].fields:
                other = own.get(fold(field.name), field)
                if (field.kind == "number") != (other.kind == "number") and getattr(other, "values", True):
                    odd.append(f"{name}.{field.name} is a {other.kind}, and was a {field.kind}")
        _refuse(odd)
        streams, profile = dict(schema.streams), schema.profile
        for name, stream in self.schema.streams.items():
            layout = replace(streams[name].layout, tokeniser=stream.layout.tokeniser)
            streams[name] = replace(streams[name], layout=layout)
        if profile and self.schema.profile:
            profile = replace(profile, tokeniser=self.schema.profile.tokeniser)
        request, shared = schema.request, self.shared_fields(schema)[1]
        fields = [replace(shared.get(own.name, own), name=own.name) for own in request.tokeniser.fields]
        request = replace(request, tokeniser=replace(request.tokeniser, fields=fields))
        return Schema(streams, profile, request)

    def shared_fields(self, schema: Schema) -> tuple[str, dict[str, Field]]:
        """For a base that can guess events: the stream that the examples look most like, and its fields by
        the names of the examples' features that have the same name and kind.
        """
        found = {}
        for name, stream in self.schema.declared.items() if self.head else ():
            theirs = {_identity(field): field for field in stream.layout.tokeniser.fields}
            ours = {field.name: _identity(field) for field in schema.request.tokeniser.fields}
            found[name] = {own: theirs[identity] for own, identity in ours.items() if identity in theirs}
        return max(
            found.items(), key=lambda item: (len(item[1]), self.sizes.get(item[0], 0)), default=("", {})
        )


def _identity(field: Field) -> tuple[Any, ...]:
    return fold(field.name), field.kind, bool(getattr(field, "clock", None)), *getattr(field, "special", [])


def _refuse(differences: list[str]) -> None:
    if differences:
        raise InputError(
            f"The base does not fit these tables: {'; '.join(sorted(differences))}. "
            "Make them alike (`ignore` drops a column), or pretrain a base on them."
        )
