# An Asset Bundle with the daily job and the 15-minute one, on serverless compute. See docs/running.md#databricks.
#   databricks bundle deploy --target prod --var config=/Volumes/main/boost/files/coldlift.yaml
bundle:
  name: coldlift

variables:
  config:
    description: The config file, in a volume. Reports are written beside it.
  timezone:
    description: The config's timezone.
    default: UTC
  daily_cron:
    description: When yesterday's log is whole.
    default: 0 30 2 * * ?

artifacts:
  coldlift:
    type: whl
    path: .
    build: python -m pip wheel --no-deps --wheel-dir dist .

resources:
  jobs:
    daily:
      name: coldlift daily
      max_concurrent_runs: 1
      schedule: {quartz_cron_expression: "${var.daily_cron}", timezone_id: "${var.timezone}"}
      environments: &environments
        - environment_key: coldlift
          spec: {environment_version: "6", dependencies: [./dist/*.whl]}
      tasks:
        - task_key: run
          environment_key: coldlift
          max_retries: 3  # a log that is still loading is refused
          min_retry_interval_millis: 1800000
          python_wheel_task:
            package_name: coldlift
            entry_point: coldlift
            parameters: [run, --config, "${var.config}", --date, yesterday]
        - task_key: report
          depends_on: [{task_key: run}]
          environment_key: coldlift
          python_wheel_task:
            package_name: coldlift
            entry_point: coldlift
            parameters: [report, --config, "${var.config}"]
        - task_key: maintain
          depends_on: [{task_key: run}]
          environment_key: coldlift
          python_wheel_task:
            package_name: coldlift
            entry_point: coldlift
            parameters: [maintain, --config, "${var.config}"]

    pace:
      name: coldlift pace
      max_concurrent_runs: 1
      queue: {enabled: false}  # a slot that was missed is of no use later
      timeout_seconds: 840
      schedule: {quartz_cron_expression: "0 0/15 * * * ?", timezone_id: "${var.timezone}"}
      environments: *environments
      tasks:
        - task_key: pace
          environment_key: coldlift
          python_wheel_task:
            package_name: coldlift
            entry_point: coldlift
            parameters: [pace, --config, "${var.config}"]

targets:
  dev:
    mode: development  # its schedules are paused
    default: true
  prod:
    mode: production
    workspace:
      root_path: /Workspace/Users/${workspace.current_user.userName}/.bundle/${bundle.name}/${bundle.target}
