"""The columns that Matinee reads. `User ID` is compared as `userid`, and an alias is a regex."""

from matinee_training.data.tables.column_mapping import Field

_USER_ALIASES = (
    "uid (user|customer|cust|member|viewer|profile|account|reviewer)id",
    "user customer member viewer reviewer critic",
    "username",
    "profilename profile",
)
_MOVIE_IDS = "iid (movie|item|film|title|content|video|product|show)id"
_OTHER_MOVIE_IDS = ("movie item film", "imdbid tconst const", "tmdbid", "parentasin", "asin")
_MOVIE_ALIASES = (_MOVIE_IDS, *_OTHER_MOVIE_IDS, "title movietitle")
_RATING_ALIASES = (
    "ratings? stars score rate grade userrating movierating",
    "overall (overall|star|review|my|user)(rating|score) ratingval(ue)?",
    "thumbs? liked? vote",
    "(event|feedback)value",
)
_TIME_ALIASES = (
    "timestamp(ms)? ts tstamp unix(review)?time unixtimestamp datetime eventtime",
    "ratedat ratedon daterated ratingdate watchedat watcheddate",
    *("date", "time", "updatedat", "createdat"),
    "(last)?(play|view|watch|stream|seen|start|event|occurr|click)(ed)?(at|on|time(stamp)?|ts)(utc)?",
    "(play|view|watch|stream|event|review)(ed)?date date(played|viewed|watched) last(play|watch)ed",
    "reviewed(at|on) lastseen (rating|review)?time(stamp)?(utc)?",
)
_PROGRESS_ALIASES = (
    "(watch)?(progress|completion)(percent|percentage|pct|rate|ratio)?",
    "(percent|percentage|pct|fraction)(watched|completed?) watch(ed)?(percent|percentage|pct)",
)
_ACTION_ALIASES = (
    "action (action|event|feedback|interaction)(type|name)",
    "event interaction feedback reaction activity",
    "type",
    "(my|watch|list)?status",
)

USER = Field("user_id", _USER_ALIASES, "id", 0, "--user-column", required=True)
MOVIE = Field("movie_id", _MOVIE_ALIASES, "id", 1, "--movie-column", required=True)
RATING = Field("rating", _RATING_ALIASES, "number", 2, "--rating-column")
TIME = Field("time", _TIME_ALIASES, "time", 3, "--time-column")
CONFIDENCE = Field("confidence", ("confidence weight",), "number", option="--confidence-column")
PROGRESS = Field("progress", _PROGRESS_ALIASES, "number", option="--progress-column")
ACTION = Field("action", _ACTION_ALIASES, option="--action-column")
_FLAG_ALIASES = (
    "label",
    "target",
    "(is|has)?((click|watch|play|view|interact)(ed)?|seen|positive)",
)
LABEL = Field("label", _FLAG_ALIASES)
NETFLIX_FIELDS = (Field("duration", ("duration",)), Field("extra", ("supplementalvideotype",)))

_CATALOG_ID_ALIASES = (_MOVIE_IDS, "id", *_MOVIE_ALIASES[1:])
_TITLE_ALIASES = ("(movie|film|primary)?title", "name moviename", "movie film", "originaltitle")
_YEAR_ALIASES = ("(release|start|movie)?year", "releasedate released")
CATALOG_ID = Field("movie_id", _CATALOG_ID_ALIASES, "id", 0, "--catalog-id-column", required=True)
TITLE = Field("title", _TITLE_ALIASES, "text", 1, "--title-column")
YEAR = Field("year", _YEAR_ALIASES, option="--year-column")
GENRES = Field("genres", ("genres?", "categories category", "class"), "text", 2, "--genres-column")
TAGS = Field("tags", ("tags?", "keywords"))
IMDB_ID = Field("imdb_id", ("imdbid tconst const", "imdb movieidsimdb"))
ATTRIBUTES = Field("attributes", (), prefix=r"(?i)attributes?[._:](?=.)")

EVENT_FIELDS = (
    *(USER, MOVIE, RATING, TIME, CONFIDENCE, PROGRESS, ACTION, LABEL, *NETFLIX_FIELDS),
    # Movie metadata among the columns of the ratings, where `name` and `class` may be the user's.
    *(Field("title", _TITLE_ALIASES[:1]), Field("genres", GENRES.aliases[:2])),
    Field("year", _YEAR_ALIASES),
)
MOVIE_FIELDS = (
    *(CATALOG_ID, TITLE, YEAR, GENRES, TAGS, Field("labels", ("labels?",)), IMDB_ID, ATTRIBUTES),
    Field("available_from", ("availablefrom availabilitystart",)),
    Field("available_until", ("available(until|to) availabilityend",)),
    Field("poster_url", ("posterurl", "poster")),
)
