# MovieTweetings (Dooms et al., CrowdRec 2013; MIT licence), the 100K snapshot, in shadow mode.
# Download the dataset to data/movietweetings-100k, then run:
#   coldlift run --config conf/movietweetings.yaml --date 2013-06-01 --until 2013-06-07
warehouse: ../data/movietweetings-run/warehouse
inputs:
  events:
    path: ../data/movietweetings-100k/ratings.dat
    format: csv
    options: {sep: "::"}
    names: [user_id, item_id, rating, seconds]
    columns:
      event_time: timestamp_seconds(seconds)
      click: rating >= 8
  items:  # without launched_at, a film launches at its first rating
    path: ../data/movietweetings-100k/movies.dat
    format: csv
    options: {sep: "::", quote: ""}
    names: [item_id, title, genres]
    columns:
      category: substring_index(genres, '|', 1)
      year: regexp_extract(title, '[(]([0-9]{4})[)]$', 1)
    categorical: [genres]
    numeric: [year]
stages:
  shadow: true  # the log has no boosted exposures, so most trials starve
  # Low limits, because the log has about 500 ratings a day and a median of two per film.
  budgets: [5, 15, 50]
  min_exposures: 3
