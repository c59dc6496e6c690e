"""Notes, as codes and fields."""

import dataclasses
import json

import pytest

from tracer.model import notes
from tracer.store.manifest import Manifest
from tracer.store.manifest_file import MANIFEST_NAME, dump_manifest, load_manifest

KINDS = [kind for kind in notes._BY_CODE.values() if hasattr(kind, "template")]


def example(kind):
    values = {str: "{text}", int: 1234}
    return kind(*(values[field.type] for field in dataclasses.fields(kind)))


def reloaded(folder, written, edit=lambda document: None):
    document = json.loads(dump_manifest(Manifest("host", 0, 0, "0", notes=written)))
    edit(document)
    (folder / MANIFEST_NAME).write_text(json.dumps(document))
    return load_manifest(folder).notes


def test_every_note_keeps_its_type_and_fields_in_a_manifest(tmp_path):
    written = list(map(example, KINDS))
    assert reloaded(tmp_path, written) == written
    stored = json.loads((tmp_path / MANIFEST_NAME).read_text())
    assert stored["notes"] == list(map(str, written))


@pytest.mark.parametrize("change", [{"code": "from-a-later-release"}, {"pid": "1"}, {"pid": None}])
def test_a_note_that_cannot_be_rebuilt_keeps_its_sentence(tmp_path, change):
    note = notes.ProcessTaken(7)
    (found,) = reloaded(
        tmp_path, [note], lambda document: document["coded_notes"][0].update(change)
    )
    assert found == notes.Sentence(str(note))


def test_format_1_notes_that_decide_something_get_their_type(tmp_path):
    written = [notes.MarkersMissing("python", "gc or import"), notes.DroppedForAge()]
    found = reloaded(tmp_path, [*written, notes.NoPython()], lambda doc: doc.pop("coded_notes"))
    assert found == [*written, notes.Sentence(str(notes.NoPython()))]
    assert found[0].kinds == ["gc", "import"]
