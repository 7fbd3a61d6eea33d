import json

import pytest

from raytrain.data.readers import open_sources
from raytrain.data.readers.lines import RECORD_LIMIT
from raytrain.errors import RaytrainError


def review(number=0, **fields):
    return {"reviewerID": f"u{number}", "asin": "0000425312", "overall": 4.0, **fields}


def lines(count):
    return [json.dumps(review(number)) + "\n" for number in range(count)]


@pytest.mark.parametrize("beside", ["", "{broken\n"])
def test_ids_stay_as_written_and_whole_numbers_become_text(write, read, beside):
    ids = ["0000425312", "1e5", "NA", "null", " padded ", "'-x", 42, 42.0, 12345678901234567890]
    text = "".join(json.dumps({"user": each, "item": each, "rating": 1}) + "\n" for each in ids)
    expected = [*ids[:6], "42", "42", "12345678901234567890"]
    assert read(write(text + beside)).reviews["item"].to_pylist() == expected


def test_2023_takes_the_parent_product_and_the_body(write, rows):
    record = {
        "rating": 5.0,
        "title": "T",
        "text": "a<br />b &amp; c",
        "images": [{"url": {"large": "x"}}],
    }
    path = write(
        [
            {
                **record,
                "asin": "variant",
                "parent_asin": "parent",
                "user_id": "u",
                "timestamp": 1588687728923,
            }
        ]
    )
    assert rows(path, "item text time") == [("parent", "a<br />b &amp; c", 1588687728923)]
    assert rows(path, "item", columns=["item=asin"]) == [("variant",)]


def test_fields_that_first_appear_late_are_read(write, rows):
    early = [review(number, note="x" * 1000) for number in range(300)]
    path = write([*early, review(reviewText="late", unixReviewTime=1400000000, part="test")])
    found = rows(path, "text time split", columns={"split": "part"})
    assert found == [(None, None, None)] * 300 + [("late", 1400000000000, "test")]


def test_broken_lines_are_skipped_with_their_place_and_reason(write, read):
    text = lines(3000)
    text[10], text[700], text[701] = '{"reviewerID": "u", "as\n', "[1, 2]\n", "  \n"
    text[2500], text[2999] = (
        json.dumps(review(overall="five")) + "\n",
        json.dumps(review(asin=None)) + "\n",
    )
    path = write("".join(text))
    batch = read(path)
    assert batch.reviews["user"].to_pylist() == [
        f"u{n}" for n in range(2999) if n not in (10, 700, 701, 2500)
    ]
    assert [(row["place"], row["reason"]) for row in batch.skipped.to_pylist()] == [
        ("line 11", "not valid JSON"),
        ("line 701", "not a JSON object"),
        ("line 2501", "the rating is not a number"),
        ("line 3000", "no item"),
    ]
    for row in read(path, piece_bytes=30_000).skipped.to_pylist()[1:]:
        assert path.read_text()[int(row["place"].removeprefix("byte ")) :].startswith(
            row["content"] + "\n"
        )


def test_a_byte_order_mark_crlf_and_undecodable_text(write, read):
    line = b'{"user": "%s", "item": "i", "rating": 3, "text": "caf\xe9"}\r\n\r\n'
    sound = b'{"user": "u", "item": "i", "rating": 3}\r\n' * 1000
    batch = read(write(b"\xef\xbb\xbf" + line % b"u" + line % b"Jos\xe9" + sound))
    assert batch.reviews["text"].drop_null().to_pylist() == ["caf\ufffd"]
    assert batch.skipped["reason"].to_pylist() == ["the user is not UTF-8 text"]


def test_python_literals_are_parsed_and_never_run(write, read, tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w').write('1')"
    call = f"{{'reviewerID': 'x', 'asin': 'y', 'overall': {code}}}\n"
    text = (
        "{u'reviewerID': u'u', 'asin': '007', 'overall': 5.0, 'ok': True, "
        "'reviewText': \"it's \\xe9\"}\n"
    )
    batch = read(write(text + call))
    assert batch.reviews.select(["user", "item", "text"]).to_pylist() == [
        {"user": "u", "item": "007", "text": "it's é"}
    ]
    assert len(batch.skipped) == 1
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("quote", ['"', "'"])
def test_deep_nesting_is_skipped(write, read, quote):
    deep = (
        '{"reviewerID": "u", "asin": "i", "overall": 1, "x": '
        + "[" * 100_000
        + "]" * 100_000
        + "}\n"
    )
    batch = read(write("".join([*lines(5), deep]).replace('"', quote)))
    assert (len(batch.reviews), batch.skipped["place"].to_pylist()) == (5, ["line 6"])


@pytest.mark.parametrize(
    ("before", "piece_bytes"), [(0, 1 << 25), (6000, 1 << 25), (6000, 1 << 19)]
)
def test_a_line_past_the_limit_is_refused(write, read, before, piece_bytes):
    path = write(
        "".join(lines(before)) + json.dumps(review(reviewText="x" * 2 * RECORD_LIMIT)) + "\n"
    )
    with pytest.raises(RaytrainError, match="longer than the limit of 2 MiB"):
        read(path, piece_bytes=piece_bytes)


@pytest.mark.parametrize("count", [10, 6000])
def test_a_file_that_ends_within_a_record_is_refused(write, read, count):
    with pytest.raises(RaytrainError, match=f"cut short.*line {count}"):
        read(write("".join(lines(count))[:-20]))


def test_aspects(write, read):
    good = [{"aspect": 'the "case"', "sentiment": -1}, {"aspect": "écran", "sentiment": 0.5}]
    given = [good, [], None, [["price", 1]], "cheap", [{"aspect": "price"}]]
    batch = read(write([review(aspects=aspects) for aspects in given]))
    assert batch.reviews["aspects"].to_pylist() == [
        good,
        [],
        None,
        [{"aspect": "price", "sentiment": 1}],
    ]
    assert batch.skipped["place"].to_pylist() == ["line 5", "line 6"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{'asin': '1', 'title': 'Sonatas', 'price': 17.95}\n", "item metadata, not reviews"),
        ('{"business_id": "b", "name": "Diner", "stars": 4}\n', "this one with `business`"),
        ('[{"user": "u", "item": "i", "rating": 1}]', "one JSON array"),
        ('{\n "user": "u",\n "item": "i"\n}', "spread over many lines"),
        ('{"user": "u", "item": "i", "stars": 1, "score": 9}\n', "could be 'stars' or 'score'"),
    ],
)
def test_other_json_is_named(write, content, message):
    with pytest.raises(RaytrainError, match=message):
        open_sources([write(content)])


def test_one_damaged_key_costs_one_row(write, read):
    batch = read(write("".join(lines(20)).replace("overall", "over all", 1)))
    assert (len(batch.reviews), batch.skipped["reason"].to_pylist()) == (19, ["no rating"])
