import json
import shutil
from pathlib import Path

import pytest

from matinee_export.data import titles
from matinee_export.data.movie import Movie
from matinee_export.errors import VersionError
from matinee_export.format import paths
from matinee_export.format.model_version import ModelVersion
from matinee_server.domain.events import Event
from matinee_server.domain.requests import ListRequest
from matinee_server.engine.engine import Engine
from tests.support.engine_factory import (
    SumOfMovies,
    format_movie_id,
    generate_vectors,
    make_dataset,
    make_engine,
)

FIXTURES = Path(__file__).parents[2] / "fixtures"


def test_model_version_rejects_damaged_file_or_newer_format(version, tmp_path):
    copy = shutil.copytree(version.path, tmp_path / "copy")
    (copy / paths.SCORE_GRAPH).write_bytes((copy / paths.SCORE_GRAPH).read_bytes()[:-1])
    with pytest.raises(VersionError, match=r"score\.onnx is missing or damaged"):
        ModelVersion(copy)
    (copy / "manifest.json").write_text(json.dumps({"format_version": 4}))
    with pytest.raises(VersionError, match="has format 4"):
        ModelVersion(copy)


def test_model_version_of_format_1_returns_released_results(tmp_path):
    """The archive is `biased-mf` on synthetic ratings, as release 0.1.0 wrote it."""
    shutil.unpack_archive(FIXTURES / "format-1.tar.xz", tmp_path, filter="data")
    engine = Engine(ModelVersion(tmp_path))
    assert engine.version.manifest.format_version == 1
    requests = [ListRequest("1", 3), ListRequest("", 3, [Event("", "7", 1.0, 1.0)])]
    assert [result.movies for result in engine.recommend(requests)] == [[286, 254, 161]] * 2
    assert engine.find_similar_movies("7", 3).movies == [366, 195, 266]
    assert engine.search_movies("Fali Bezi", 1)[0].movie_id == "7"


def test_model_version_works_after_its_directory_is_removed(version, tmp_path):
    engine = Engine(ModelVersion(shutil.copytree(version.path, tmp_path / "copy")))
    shutil.rmtree(tmp_path / "copy")
    assert len(engine.find_similar_movies(format_movie_id(1), 5).movies) == 5


@pytest.mark.parametrize("format_version", [2, 3])
def test_search_movies_matches_both_spellings_in_each_format(format_version, tmp_path):
    names = ["Brødre", "Død snø", "Død snø 2", "Brodre Hansen", "Heat"]
    movies = [
        Movie(format_movie_id(index), name, labels=("ø",)) for index, name in enumerate(names)
    ]
    with pytest.MonkeyPatch.context() as patch:
        if format_version == 2:
            patch.setattr(titles, "transliterate_letters", lambda text: text)
        dataset = make_dataset({"a": {0: 1.0}, "b": {1: 1.0}}, movies)
        manifest = make_engine(SumOfMovies(generate_vectors(5)), dataset, tmp_path).version.manifest
    manifest.format_version = format_version
    (tmp_path / "manifest.json").write_bytes(manifest.serialize())
    version = ModelVersion(tmp_path)
    engine = Engine(version)

    def search_titles(query):
        return [movie.title for movie in engine.search_movies(query, 5)]

    assert search_titles("Brødre") == search_titles("brodre") == ["Brødre", "Brodre Hansen"]
    assert search_titles("Død snø") == search_titles("dod sno") == ["Død snø", "Død snø 2"]
    assert set(search_titles("dod sn")) == {"Død snø", "Død snø 2"}
    assert not len(version.inverted_index.get_postings("label:o"))
    assert len(version.vocabulary.encode([Movie("new", "Død")]).tokens) == 1
