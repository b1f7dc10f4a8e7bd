"""What to forecast."""

from ledgerformer.spec.section import Section


class Forecast(Section):
    stream: str
