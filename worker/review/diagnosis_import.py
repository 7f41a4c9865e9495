"""Records diagnoses, and says what became of each row."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from sqlalchemy import Connection

from pipeline.model.card import Label
from worker.lifecycle.diagnoses import add_diagnosis, diagnoses_in_force, end_diagnoses, lock_diagnoses, rematch
from worker.review.diagnosis_rows import Entry, likely_damage
from worker.storage.database import Database, batches
from worker.storage.diagnoses import APPLIED, CONFLICTS, Diagnosis, Source, Standing, find_diagnoses
from worker.storage.history import record_event
from worker.storage.learning_tables import diagnoses

# Each batch is a transaction, which new scans have to wait for.
ROWS_AT_ONCE = 500


class Effect(StrEnum):
    RECORDED = "recorded"
    REPEATED = "repeated"
    CORRECTED = "corrected"
    REFUSED = "refused"


@dataclass(frozen=True)
class RowOutcome:
    row: int
    accession: str
    container_id: str
    # As it was written.
    label: str
    effect: Effect
    reason: str | None = None
    diagnosis_id: int | None = None
    standing: Standing | None = None

    @property
    def needs_attention(self) -> bool:
        return self.effect == Effect.REFUSED or self.standing in CONFLICTS


@dataclass(frozen=True)
class Importer:
    database: Database
    source: Source
    actor: str
    # Whether a row may change the label of an earlier diagnosis, or bring a withdrawn one back.
    corrects: bool = False

    def run(self, entries: Sequence[Entry]) -> list[RowOutcome]:
        """A repeat is harmless, so an import that was interrupted can be run again."""
        outcomes: list[RowOutcome] = []
        for batch in batches(list(_without_contradictions(entries)), ROWS_AT_ONCE):
            with self.database.write() as connection:
                lock_diagnoses(connection)
                outcomes += self._record_batch(connection, batch)
        with self.database.read() as connection:
            return [one for some in batches(outcomes, ROWS_AT_ONCE) for one in _explained(connection, some)]

    def _record_batch(self, connection: Connection, entries: Sequence[Entry]) -> list[RowOutcome]:
        keys = {entry.identifiers.match_key for entry in entries if entry.label}
        in_force: defaultdict[str, list[Diagnosis]] = defaultdict(list)
        for diagnosis in diagnoses_in_force(connection, keys):
            in_force[diagnosis.identifiers.match_key].append(diagnosis)
        withdrawn: defaultdict[str, list[Diagnosis]] = defaultdict(list)
        is_withdrawn = diagnoses.c.standing == Standing.WITHDRAWN
        for diagnosis in find_diagnoses(connection, is_withdrawn, diagnoses.c.match_key.in_(keys)):
            withdrawn[diagnosis.identifiers.match_key].append(diagnosis)
        outcomes, changed = [], set()
        for entry in entries:
            key = entry.identifiers.match_key
            if not entry.label:
                outcomes.append(_outcome(entry, Effect.REFUSED, entry.problem))
                continue
            peers = list(diagnoses_in_force(connection, [key])) if key in changed else in_force[key]
            outcomes.append(self._record(connection, entry, entry.label, peers, withdrawn[key]))
            if outcomes[-1].effect in (Effect.RECORDED, Effect.CORRECTED):
                changed.add(key)
        rematch(connection, changed)
        counts = ", ".join(f"{count} {effect}" for effect, count in Counter(one.effect for one in outcomes).items())
        detail = f"Rows {entries[0].row} to {entries[-1].row}: {counts}."
        record_event(connection, "import diagnoses", detail=detail, actor=self.actor)
        return outcomes

    def _record(
        self, connection: Connection, entry: Entry, label: Label, peers: list[Diagnosis], withdrawn: list[Diagnosis]
    ) -> RowOutcome:
        named, how = entry.identifiers, "--correct" if self.source == Source.COMMAND else "correct=true"
        earlier = [one for one in peers if one.identifiers.is_about_the_same(named)]
        differing = next((one for one in earlier if one.label != label), None)
        if differing and not self.corrects:
            reason = f"It conflicts with diagnosis {differing.id}, which says {differing.label}. {how} replaces that."
            return _outcome(entry, Effect.REFUSED, reason)
        repeated = next((one for one in earlier if one.identifiers.completed_by(named) == one.identifiers), None)
        if repeated and not differing:
            return _outcome(entry, Effect.REPEATED, diagnosis_id=repeated.id)
        undone = next((one for one in withdrawn if one.label == label and one.identifiers == named), None)
        if undone and not self.corrects:
            reason = f"It repeats diagnosis {undone.id}, which was withdrawn. {how} records it again."
            return _outcome(entry, Effect.REFUSED, reason)
        if earlier:
            end_diagnoses(connection, [one.id for one in earlier], Standing.REPLACED, self.actor)
            named = named.completed_by(earlier[0].identifiers) if len(earlier) == 1 else named
        new_id = add_diagnosis(connection, named, label, self.source, self.actor)
        return _outcome(entry, Effect.CORRECTED if differing else Effect.RECORDED, diagnosis_id=new_id)


def count_outcomes(outcomes: Sequence[RowOutcome]) -> dict[str, int]:
    """By effect, and then those that were not refused by their standing."""
    effects, standings = Counter(one.effect for one in outcomes), Counter(one.standing for one in outcomes)
    groups = {"matched": APPLIED, "waiting": [Standing.WAITING], "conflicting": CONFLICTS}
    return {str(effect): effects[effect] for effect in Effect} | {
        name: sum(standings[standing] for standing in group) for name, group in groups.items()
    }


def _without_contradictions(entries: Sequence[Entry]) -> Iterator[Entry]:
    """A row whose label is not understood may contradict too."""
    first_rows: defaultdict[str, dict[object, Entry]] = defaultdict(dict)
    for entry in (entry for entry in entries if entry.term):
        first_rows[entry.identifiers.match_key].setdefault((entry.identifiers, entry.label), entry)
    for entry in entries:
        others = (one for one in first_rows[entry.identifiers.match_key].values() if one.label != entry.label)
        rival = entry.label and next(
            (one for one in others if one.identifiers.is_about_the_same(entry.identifiers)), None
        )
        if rival:
            says = f"says {rival.label}" if rival.label else "cannot be used"
            yield replace(entry, label=None, problem=f"It conflicts with row {rival.row}, which {says}.")
        else:
            yield entry


def _outcome(entry: Entry, effect: Effect, reason: str | None = None, diagnosis_id: int | None = None) -> RowOutcome:
    named = entry.identifiers
    return RowOutcome(entry.row, named.accession, named.container_id, entry.term, effect, reason, diagnosis_id)


def _explained(connection: Connection, outcomes: Sequence[RowOutcome]) -> Iterator[RowOutcome]:
    """Only at the end, since a later row may conflict with an earlier one's case."""
    ids = [outcome.diagnosis_id for outcome in outcomes if outcome.diagnosis_id]
    stored = {diagnosis.id: diagnosis for diagnosis in find_diagnoses(connection, diagnoses.c.id.in_(ids))}
    for outcome in outcomes:
        if diagnosis := stored.get(outcome.diagnosis_id or 0):
            damage = diagnosis.standing == Standing.WAITING and likely_damage(diagnosis.identifiers)
            reason = " ".join(filter(None, [diagnosis.standing.sentence, damage or None]))
            outcome = replace(outcome, standing=diagnosis.standing, reason=reason or None)
        yield outcome
