from matinee_export.data.movie import Movie, deserialize_movie, serialize_movie

MOVIE = Movie("1", "Heat", 1995, ("Crime",), ("heist",), ("uk",), "tt0113277")
RECORD = '["Heat", 1995, ["Crime"], ["heist"], ["uk"], "tt0113277"]'


def test_serialize_movie_writes_the_released_record():
    assert serialize_movie(MOVIE) == RECORD
    assert deserialize_movie("1", RECORD) == MOVIE


def test_deserialize_movie_accepts_fewer_or_more_fields():
    assert deserialize_movie("1", '["Heat", 1995]') == Movie("1", "Heat", 1995)
    assert (
        deserialize_movie("1", RECORD[:-1] + ', true, null, null, [], null, "added later"]')
        == MOVIE
    )
