# KuaiRand-Pure (Gao et al., CIKM 2022; CC BY-SA 4.0), in shadow mode.
# Download the dataset to data/kuairand-pure, then run:
#   coldlift run --config conf/kuairand.yaml --date 2022-05-01 --until 2022-05-07
warehouse: ../data/kuairand-run/warehouse
timezone: Asia/Shanghai
inputs:
  events:
    path: ../data/kuairand-pure/log_standard_*_to_5_08_pure.csv*
    format: csv
    columns:
      item_id: video_id
      event_time: timestamp_millis(time_ms)
      click: is_click
    outcomes:
      completion: case when duration_ms > 0 then play_time_ms >= duration_ms end
      long_view: long_view
      like: is_like
      comment: is_comment
      follow: is_follow
  items:
    path: ../data/kuairand-pure/video_features_basic_pure.csv*
    format: csv
    columns:
      item_id: video_id
      category: substring_index(tag, ',', 1)
      launched_at: upload_dt
      seller_id: author_id
    categorical: [video_type, upload_type, music_type]
    numeric: [video_duration]
  users:
    path: ../data/kuairand-pure/user_features_pure.csv*
    format: csv
    categorical: [user_active_degree, is_live_streamer, is_video_author]
    numeric: [follow_user_num, fans_user_num, friend_user_num, register_days]
stages:
  shadow: true  # the log has no boosted exposures, so most trials starve
