"""Recognises ids that identify nobody: placeholders, spreadsheet errors and rounded numbers."""

import polars as pl

from raytrain.errors import RaytrainError

# Names that a site shows for every reviewer who has none, or whose account is gone.
_SITES = "google|amazon|kindle|audible|tripadvisor|yelp|qype|facebook|etsy|walmart|steam"
_NAMELESS = "anonymous|unknown|deleted|removed|guest|verified|unregistered"
_PERSONS = "user|customer|member|reviewer|buyer|purchaser|shopper|guest|account|travell?er"
_PLACEHOLDER = "|".join(
    [
        rf"(?:an? )?(?:{_SITES}|{_NAMELESS})[ _-]?(?:{_PERSONS})",
        r"[\[(<]?(?:anonymous|unknown|deleted|removed)[\])>]?",
        r"anon\.?|guest|customer|a (?:customer|reader|viewer|user|kid's review)",
        r"anonyme?|an[oóô]nimo|anoniem|匿名",
        r"amazon[ -]kunde|kindle[ -]kunde|cliente (?:de )?(?:amazon|kindle)|client d'amazon",
        r"ein google-nutzer|un (?:utilisateur de|usuario de|utente) google|um usuário do google",
    ]
)

# The error values of Excel, in several languages, and of LibreOffice and Google Sheets.
_SPREADSHEET_ERROR = "|".join(
    [
        r"#¿?(?:NAME|NOME?|NOMBRE|NAAM|NAMN|NAVN|NAZWA|ИМЯ)\?",
        r"#¡?(?:VALUE|VALEUR|VALORE?|WERT|WAARDE|ЗНАЧ|REF|RIF|BEZUG|ССЫЛКА|DIV/0)!",
        r"#¡?(?:NUM|ZAHL|NULL|SPILL|CALC|FIELD|ERROR)!",
        r"#(?:N/[ABD]|NV|\u041d/Д)|#{4,}|Err:5[0-9]{2}",
    ]
)

# An exponent needs a sign or a fraction before it, as `1e5` and `12e34` are ordinary ids.
_SCIENTIFIC = r"-?[0-9](?:[.,][0-9]+[eE]\+?|[eE]\+)[0-9]{1,3}"
_LONG_FLOAT = r"-?[0-9]{16,}[.,]0+"
_SCIENTIFIC_PARTS = r"^-?[0-9][.,]?(?<fraction>[0-9]*)(?<letter>[eE])\+?(?<exponent>[0-9]+)$"

_FLOAT64_LIMIT = 2.0**53
# From these magnitudes on, a float no longer tells one whole number from the next.
_EXACT_LIMITS = {pl.Float64: _FLOAT64_LIMIT, pl.Float32: 2.0**24, pl.Float16: 2.0**11}
_SPREADSHEET_DIGITS = 15


def _whole_id(*patterns: str) -> str:
    return rf"(?i)^ *(?:{'|'.join(patterns)}) *$"


def any_is_suspect(ids: pl.Series) -> bool:
    """Return whether any id may be a placeholder, an error or rounded, in one quick pass."""
    pattern = _whole_id(_PLACEHOLDER, _SPREADSHEET_ERROR, _SCIENTIFIC, _LONG_FLOAT)
    return ids.str.contains(pattern).any()


def is_placeholder(users: pl.Series) -> pl.Series:
    """Mark the users, such as "A Google User", that stand for many different people."""
    return users.str.contains(_whole_id(_PLACEHOLDER))


def is_spreadsheet_error(ids: pl.Series) -> pl.Series:
    """Mark the ids that a spreadsheet has replaced by an error value, such as #NAME?."""
    return ids.str.contains(_whole_id(_SPREADSHEET_ERROR))


def refuse_rounded_floats(source: str, role: str, cells: pl.Series) -> None:
    """Raise if a column of floats has ids that are too large for its type to hold exactly."""
    limit = _EXACT_LIMITS[cells.dtype.base_type()]  # type: ignore[index]
    numbers = cells.cast(pl.Float64)
    rounded = numbers.filter(numbers.is_finite() & (numbers.abs() >= limit))
    if len(rounded):
        raise RaytrainError(
            f"{source}: the {role} ids are {str(cells.dtype).lower()} numbers, such as "
            f"{rounded[0]!r}, which has rounded them, so different {role}s may have become one. "
            "pandas does this to a column with a missing value; load the original again with the "
            "ids as text (dtype=str)"
        )


def refuse_rounded_text(source: str, role: str, ids: pl.Series) -> None:
    """Raise if an id is a number that was written with fewer digits than it had."""
    written = ids.filter(ids.str.contains(_whole_id(_SCIENTIFIC, _LONG_FLOAT))).str.strip_chars()
    numbers = written.str.replace(",", ".", literal=True).cast(pl.Float64)
    parts = written.str.extract_groups(_SCIENTIFIC_PARTS).struct
    exponents = parts["exponent"].cast(pl.Int32)
    lacks_digits = parts["fraction"].str.len_bytes() < exponents
    # R and NumPy write round ids exactly, as 1e+05. Spreadsheets write a capital E.
    is_long = (exponents >= 11) | ((parts["letter"] == "E") & (exponents >= 6))
    rounded = written.filter((numbers.abs() >= _FLOAT64_LIMIT) | (lacks_digits & is_long))
    if len(rounded):
        raise _rounded(source, role, rounded[0])


def refuse_truncated_sample(source: str, role: str, ids: pl.Series) -> None:
    """Raise if every long id of a sample has only zeros after the digits that spreadsheets keep."""
    long_ids = ids.filter(ids.str.contains(f"^[1-9][0-9]{{{_SPREADSHEET_DIGITS},}}$")).unique()
    endings = long_ids.str.slice(_SPREADSHEET_DIGITS).str.join("").item()
    # Six zeros come about by chance once in a million files.
    if len(endings) >= 6 and not endings.strip("0"):
        raise _rounded(source, role, long_ids.sort()[0])


def _rounded(source: str, role: str, example: str) -> RaytrainError:
    return RaytrainError(
        f"{source}: a spreadsheet or pandas has rounded long {role} ids to numbers such as "
        f"{example[:40]!r}, so different {role}s may have become one; use the original file, or "
        "export it again with the ids as text"
    )
