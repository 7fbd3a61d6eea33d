import gzip
import json
import random
import re

import pandas as pd
import pytest

from raytrain.data.readers import read_pairs
from raytrain.errors import RaytrainError

CURLY = "I don\u2019t like it"
NAMES_ENCODING = "not UTF-8 text.*encoding='cp1252'"


def as_csv(texts):
    return "user,item,rating,text\n" + "".join(f"u,i,3,{text}\n" for text in texts)


def as_json(texts):
    records = ({"user": "u", "item": "i", "rating": 3, "text": text} for text in texts)
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


def as_snap(texts):
    fields = "review/userId: u\nproduct/productId: i\nreview/score: 3\nreview/text: "
    return "".join(f"{fields}{text}\n\n" for text in texts)


@pytest.mark.parametrize("spell", [as_csv, as_json, as_snap])
@pytest.mark.parametrize(
    "texts",
    [
        [*["Fine"] * 11, CURLY],
        [*["Fine"] * 99, CURLY] * 30,
        ["Fine"] * 50_000 + [*["Fine"] * 99, CURLY] * 10,
    ],
    ids=["one of twelve", "1%", "late"],
)
def test_windows_text_is_refused_and_the_advice_works(write, rows, spell, texts):
    data = spell(texts).encode("cp1252")
    for path in (write(data), write(gzip.compress(data))):
        with pytest.raises(RaytrainError, match=NAMES_ENCODING):
            rows(path, piece_bytes=1 << 19)
        found = rows(path, "text", piece_bytes=1 << 19, encoding="cp1252")
        assert found == [(text,) for text in texts]


def test_stray_bytes_are_replaced_even_in_a_short_last_piece(write, rows):
    data = as_csv([*["Fine"] * 2000, CURLY]).encode("cp1252")
    found = rows(write(data), "text", piece_bytes=len(data) - 100)
    assert found[-1] == ("I don\ufffdt like it",)


def test_a_genuine_replacement_character_is_text(write, rows):
    path = write("user,item,rating,text\n" + "Jos\ufffd,i,3,caf\ufffd\n" * 12)
    assert rows(path, "user text") == [("Jos\ufffd", "caf\ufffd")] * 12


def test_bytes_in_a_column_that_is_not_read_do_no_harm(write, rows):
    path = write(("user,item,rating,café\n" + "u,i,3,José\n" * 12).encode("latin-1"))
    assert rows(path) == [("u", "i", 3)] * 12


def test_a_stretch_of_noise_is_damage_and_not_an_encoding(write, read):
    sound = as_csv(["Fine"] * 20_000).encode()
    batch = read(write(sound + random.Random(0).randbytes(30_000) + b"\nu,i,3,Last\n"))
    assert len(batch.reviews) == 20_001


@pytest.mark.parametrize("encoding", ["latin-1", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_the_encoding_in_the_message_reads_reviews_and_pairs(write, rows, encoding, line_end):
    path = write(f"user\titem\trating{line_end}Zoë\tHôtel\t5{line_end}".encode(encoding))
    for reader in (rows, read_pairs):
        with pytest.raises(RaytrainError) as refusal:
            reader(path)
        [advised] = re.findall(r"encoding='(.*?)'", str(refusal.value))
    assert rows(path, encoding=advised) == [("Zoë", "Hôtel", 5)]
    assert read_pairs(path, encoding=advised).to_pylist() == [{"user": "Zoë", "item": "Hôtel"}]


def test_the_example_can_decode_the_file(write, rows):
    with pytest.raises(RaytrainError, match="encoding='latin-1'"):
        rows(write(as_csv(["a\x81"]).encode("latin-1")))


@pytest.mark.parametrize(
    ("saved", "given", "rows_before"),
    [
        ("utf-8", "utf-16", 0),
        ("utf-8", "utf-16-le", 0),
        ("utf-16", "cp1252", 0),
        ("utf-8", "ascii", 0),
        ("utf-8", "ascii", 300_000),
        ("cp1252", "utf-8", 0),
    ],
)
def test_a_wrong_encoding_is_named(write, rows, saved, given, rows_before):
    path = write(as_csv(["Fine"] * rows_before + [CURLY]).encode(saved))
    with pytest.raises(RaytrainError, match="encoding="):
        rows(path, encoding=given)


def test_the_encoding_leaves_parquet_alone(write, rows):
    path = write(pd.DataFrame({"user": ["Zoë"], "item": "i", "rating": 3}).to_parquet())
    assert rows(path, encoding="utf-16") == [("Zoë", "i", 3)]


def test_the_business_file_has_the_encoding_too(write, rows):
    options = {
        "business": write("business_id,city,categories\nb,Québec,Food\n".encode("cp1252")),
        "where": ["city=Québec"],
    }
    path = write("user_id,business_id,stars\nu,b,3\nu,c,3\n")
    with pytest.raises(RaytrainError, match=NAMES_ENCODING):
        rows(path, **options)
    assert rows(path, encoding="cp1252", **options) == [("u", "b", 3)]
