import pytest

from raytrain.data.readers import check_skipped
from raytrain.errors import RaytrainError


def block(user="A1", name="Ann", time=1303862400, text="Good: very"):
    return (
        f"product/productId: 007\nreview/userId: {user}\nreview/profileName: {name}\n"
        f"review/score: 4.0\nreview/time: {time}\nreview/text: {text}\n\n"
    )


def test_lines_without_a_key_continue_their_field(write, rows):
    path = write(block(name="Ann\n88 years old") + block(user="A2", time=-1, text="one\ntwo"))
    assert rows(path, "user item rating time text") == [
        ("A1", "007", 4.0, 1303862400000, "Good: very"),
        ("A2", "007", 4.0, None, "one\ntwo"),
    ]


def test_anonymous_reviews_are_skipped_without_stopping_the_run(write, read):
    batch = read(write(block() + block(user="unknown") * 20))
    assert (len(batch.reviews), batch.skipped["reason"].unique().to_pylist()) == (
        1,
        ["the reviewer is anonymous"],
    )
    check_skipped("file", 1, batch.skipped)


def test_a_block_that_lost_its_first_line_is_skipped(write, read):
    batch = read(write(block() + block().partition("\n")[2] + block(user="A3")))
    assert batch.reviews["user"].to_pylist() == ["A1", "A3"]
    assert [(row["place"], row["reason"]) for row in batch.skipped.to_pylist()] == [
        ("line 8", "no item")
    ]


def test_a_file_that_ends_within_a_block_is_refused(write, read):
    with pytest.raises(RaytrainError, match="cut short"):
        read(write(block() * 20 + block()[:60]))
