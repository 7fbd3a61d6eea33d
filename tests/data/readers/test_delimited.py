import pytest

from raytrain.data.readers import ReadOptions, open_sources
from raytrain.errors import RaytrainError

TWO = [("u1", "007", 4.5), ("NA", "1e5", 2.0)]


@pytest.mark.parametrize(
    "content",
    [
        "user,item,rating\nu1,007,4.5\nNA,1e5,2",
        "\ufeffUser ID,ITEM_ID,Stars\r\nu1,007,4.5\r\nNA,1e5,2\r\n",
        "user,item,rating\ru1,007,4.5\r\rNA,1e5,2\r",
        "user;item;rating\nu1;007;4,5\nNA;1e5;2,0\n",
        "rating|item|user\n4.5|007|u1\n2|1e5|NA\n",
        'My reviews,,\n\nsep=,\n"user","item","rating"\n'
        '"u1","007","4,5"\n\n,,\n  \n"NA","1e5","2"\n"","",""\n',
        'user, item, rating\nu1, "007", 4.5\nNA, 1e5, 2\n',
        "user,item,rating\nu1,007,4.5,\nNA,1e5,2,\n",
        ",user,item,rating,\n0,u1,007,4.5,\n1,NA,1e5,2,\n",
        "user_id:token\titem_id:token\trating:float\nu1\t007\t4.5\nNA\t1e5\t2\n",
    ],
)
def test_spellings_of_one_table(write, rows, content):
    assert rows(write(content)) == TWO


def test_columns_by_name_or_position(write, rows):
    path = write("Kunde;Ware;Note\nu1;007;4,5\nNA;1e5;2\n")
    assert rows(path, columns=["user=kunde", "item=Ware", "rating=Note"]) == TWO
    assert rows(path, columns={"user": 1, "item": 2, "rating": 3}) == TWO
    with pytest.raises(RaytrainError, match="no user or item or rating column among 'Kunde'"):
        rows(path)
    with pytest.raises(RaytrainError, match=r"no column 'Notte' \(did you mean 'Note'"):
        rows(path, columns=["user=Kunde", "item=Ware", "rating=Notte"])


def test_text_keeps_its_line_breaks_quotes_and_script(write, rows):
    path = write(
        'user,item,rating,text\na,b,1,"x,\n\n""y""<br />"\nc,d,2,很好\ne,f,3,\ng,h,4,a 5" screen\n'
    )
    assert rows(path, "text") == [('x,\n\n"y"<br />',), ("很好",), (None,), ('a 5" screen',)]


def test_a_broken_row_takes_no_other_with_it(write, read):
    path = write(
        'user,item,rating,text\na,i,1,"two\nlines"\nb,i,2,"open\nc,i,3,ok\nd,i\ne,i,5,"fine"\nf,i,1,x,y\n'
    )
    batch = read(path)
    assert batch.reviews["user"].to_pylist() == ["a", "c", "e"]
    assert [tuple(row.values())[1:] for row in batch.skipped.to_pylist()] == [
        ("line 4", "a quote that is never closed", 'b,i,2,"open'),
        ("line 6", "2 fields where 4 are expected", "d,i"),
        ("line 8", "5 fields where 4 are expected", "f,i,1,x,y"),
    ]


def test_quotes_in_amazons_tsv_are_plain_characters(write, rows):
    header = "marketplace\tcustomer_id\tproduct_id\tproduct_title\tstar_rating\treview_body\n"
    path = write(header + 'US\t1\tB1\t"Big\t5\tfits 12"\nUS\t2\tB2\tToy\t4\t"Wow"\n')
    assert rows(path, "user text") == [("1", 'fits 12"'), ("2", '"Wow"')]


def test_unbalanced_quotes_in_another_tsv_join_no_rows(write, rows):
    path = write(
        'user\titem\trating\ttext\na\ti\t1\t"open\nb\ti\t2\tfits 12"\nc\ti\t3\t"two\nlines"\n'
    )
    assert rows(path, "text") == [('"open',), ('fits 12"',), ("two\nlines",)]


@pytest.mark.parametrize(
    "line",
    [
        "A2CX7LUOHB2NDG,0321732944,5.0,1341100800",
        "0321732944,A2CX7LUOHB2NDG,5.0,1341100800",
        "0321732944,A2CX7LUOHB2NDG,1341100800,5.0",
        "0321732944;A2CX7LUOHB2NDG;5,0;1341100800",
        "A2CX7LUOHB2NDG,0321732944,5E+00,1.3411008E+09",
    ],
)
def test_ratings_only_files_in_any_order(write, rows, line):
    expected = ("A2CX7LUOHB2NDG", "0321732944", 5.0, 1341100800000)
    assert rows(write(f"{line}\n" * 3), "user item rating time") == [expected] * 3


def test_an_order_that_cannot_be_told_is_asked_for(write, rows):
    path = write("196\t242\t3\t881250949\n186\t302\t4\t891717742\n")
    with pytest.raises(RaytrainError, match=r"no header.*columns={'user': 1, 'item': 2}"):
        rows(path)
    assert rows(path, "user item rating time", columns=["user=2"])[0] == (
        "242",
        "196",
        3.0,
        881250949000,
    )


def test_aspects_as_pandas_writes_them(write, rows):
    path = write(
        "user,item,rating,aspects\nu,i,1,\"[{'aspect': 'fit', 'sentiment': -1.0}]\"\nv,i,1,\n"
    )
    assert rows(path, "aspects") == [([{"aspect": "fit", "sentiment": -1.0}],), (None,)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,item,rating\n", "has no rows"),
        ("user,item,rating,Rating\nu,i,1,2\n", "could be 'rating' or 'Rating'"),
        ("user,item,rating,rating\nu,i,1,2\n", "could be 'rating' or"),
        ("user,item,rating\nu,i,good\n", "such as 'good', not numbers"),
        ('user,item,rating,text\nu,i,1,fine\nu,j,1,"cut sh', "cut short"),
        ("user,item,rating\nu,i,1\n".encode("utf-16"), "UTF-8"),
        ("<!DOCTYPE html><title>404</title>", "web page"),
        ("Just some words\nand more\n", "not in a format"),
    ],
)
def test_refusals_name_their_cause(write, content, message):
    with pytest.raises(RaytrainError, match=message):
        open_sources([write(content)])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"columns": ["ratng=Score"]}, "did you mean 'rating'"),
        ({"columns": ["Score"]}, "ROLE=COLUMN"),
        ({"where": ["Toys"]}, "COLUMN=VALUE"),
    ],
)
def test_malformed_options(options, message):
    with pytest.raises(RaytrainError, match=message):
        ReadOptions.checked(options, "prepare")


def test_a_column_named_like_a_pattern(write, rows):
    assert rows(write("^who$,item,*\nu,i,3\n"), columns=["user=^who$", "rating=*"]) == [
        ("u", "i", 3.0)
    ]


def test_a_last_row_of_totals_is_not_a_review(write, read):
    batch = read(write("user,item,rating\nTotal,1,2\nu,2,3\nTotal,3,5\n,,\n"))
    assert batch.reviews["item"].to_pylist() == ["1", "2"]
    assert batch.skipped["reason"].to_pylist() == ["a row of totals"]
