"""What a text level says: nothing, a quantity, or the same as another level."""

import re
import unicodedata

_PLACEHOLDER = re.compile(
    r"#?n[/.]?a\.?|na[nt]|<na>|null|missing|#.*[!?]|\.[a-z]|\.+|[-–—]+|\?+|-9+"
)
_NON_ANSWER = re.compile(
    r"((patient|participant|respondent) )?(refus(ed|al|es?)|declined?)( to \w+| answer)?"
    r"|(i )?(do|does|did) ?no?t (know|remember|recall|apply|answer|respond)|dk|dk ?(na|rf?|ref)|ref"
    r"|(i )?(prefers?|preferred|would rather|rather|choose) not( to)? \w+"
    r"|can ?no?t (say|remember|recall|tell|be (assessed|determined))"
    r"|not (applicable|available|answered|asked|ascertained|assessed|collected|determined|done"
    r"|documented|evaluable|evaluated|given|known|measured|provided|recorded|reported|specified"
    r"|stated|sure|tested|in universe)"
    r"|no (answer|data|information|reply)|non ?response"
    r"|un(known|k|sure|specified|answered|available|determined|recorded|reported)( \w+)?"
    r"|inapplicable|missing( data| values?)?|blank|(legitimate |valid )?skip(ped)?|n [ak]"
)
_QUANTITY = re.compile(r"[-+−]?\d[\d.,]*\s*(?P<unit>(?:[^\W\d]|°)[^\s]*)")
_NO_UNIT = re.compile(r"st|nd|rd|th|[a-e]\d?|s")
_READINGS = re.compile(r"\d{2,3}\s*/\s*\d{2,3}(\s*mm\s*hg)?")
_SHORT_FORMS = {"y": "yes", "true": "yes", "n": "no", "false": "no", "m": "male", "f": "female"}


def plain(level: object) -> str:
    """A level in lower case and one Unicode form, with plain dashes and no invisible characters."""
    text = unicodedata.normalize("NFKC", str(level)).casefold()
    text = "".join(c for c in text if unicodedata.category(c) != "Cf")
    return " ".join(re.sub("[‐-―−]", "-", text).replace("’", "'").split())


def words(level: object) -> list[str]:
    """A level's words and numbers, without punctuation."""
    return re.findall(r"[^\W_]+", plain(level).replace("'", ""))


def spelling(level: object) -> str:
    """What two spellings of one level share. Signs, and punctuation within numbers, are kept."""
    text = re.sub(r"[\"']", "", plain(level)).rstrip(".,;:! ")
    text = re.sub(r"(?<=[^\W\d])[-_.,/ ]+(?=[^\W\d])| ", "", text)
    return _SHORT_FORMS.get(text, text)


def is_placeholder(level: object) -> bool:
    """Whether a level is a program's mark for an empty cell, such as "n/a" or "#NULL!"."""
    return isinstance(level, str) and bool(_PLACEHOLDER.fullmatch(level.strip().casefold()))


def is_non_answer(level: object) -> bool:
    """Whether a level says that there is no answer, as "Refused" and "9. Don't know / not sure" do."""
    if not isinstance(level, str):
        return False
    text = re.sub(r"^\W*\d+\W+", "", plain(level))
    parts = [text], re.split(r"/|,|\bor\b", text)
    return any(all(_NON_ANSWER.fullmatch(" ".join(words(p))) for p in own) for own in parts)


def unit(level: object) -> str | None:
    """The unit of a measurement written as text: "kg" for "72 kg", and "/" for "120/80"."""
    text = plain(level)
    if _READINGS.fullmatch(text):
        return "/"
    found = _QUANTITY.fullmatch(text)
    return found["unit"] if found and not _NO_UNIT.fullmatch(found["unit"]) else None
