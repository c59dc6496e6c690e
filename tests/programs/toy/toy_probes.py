from tracer.spec import (
    KEPT,
    RESULT,
    SAME,
    Annotation,
    Call,
    CallsTo,
    Exits,
    Label,
    Origin,
    Place,
    argument,
)


class Names(dict):
    pass


def probes(context):
    if context.name == "libbinding.so":
        yield Call(Label("packed", "jump"), [Place(CallsTo("toy_jump"))])
    if context.name != "libtoy.so":
        return

    def at(name, reader=()):
        return [Place(context.elf.symbols.find(f"toy_{name}"), reader)]

    def sized(reading):
        return Label("alloc", reading.label.name, {"bytes": reading.fields[0].integer()})

    for name in ("runtime", "driver"):
        places = at(name, argument(0).as_integer())
        yield Call(Label("alloc", name), places, sized, covers="toy", part_of="toy")

    def learn(reading):
        handle, result = (field.integer() for field in reading.fields)
        reading.code.memo(Names)[handle] = f"{reading.label.name} in {result}"

    def as_read(reading):
        return Label("op", reading.fields[0].text())

    places = at("define", argument(0).keep() + argument(2).as_string())
    yield (define := Call(Label("op", "?"), places, as_read, rare=True, silent=True, revises=True))
    stored = KEPT.load().as_integer() + RESULT.as_integer()
    yield Annotation([Place(Exits(places[0].at), stored, define)], learn)

    def as_learnt(reading):
        name = reading.code.memo(Names)[reading.fields[0].integer()]
        return Label("op", name, origin=[("/model.py", 3, "build")])

    yield Call(Label("op", "?"), at("by_handle", argument(0).as_integer()), as_learnt)

    entry = argument(0).keep(times=24) + argument(1).plus_kept().load(8).as_string()
    text = argument(1).load(2 * 24 + 16).keep() + argument(1).load(2 * 24 + 8).steps

    def indexed(reading):
        return Label("op", "by index", {"read": [field.text() for field in reading.fields]})

    yield Call(Label("op", "?"), at("by_index", entry + text + SAME.as_bytes_until_kept()), indexed)

    yield Call(Label("kernel", "body"), at("body"))
    yield Call(Label("op", "submit"), at("submit"))
    yield Origin(at("push", argument(0).as_key()))
    yield Call(Label("kernel", "run"), at("run", argument(0).as_key()), linked=True)

    def said(reading):
        (text,) = reading.fields
        return Label("op", text.text() if text else "unread")

    yield Call(Label("op", "?"), at("say", argument(0).as_string()), said)
