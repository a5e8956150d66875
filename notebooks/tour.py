# Databricks notebook source
# MAGIC %md
# MAGIC # A tour of Coldlift
# MAGIC
# MAGIC Three days on a **simulated** marketplace. Install the package without the `spark` extra, and give a
# MAGIC `directory` that both Python and Spark can access, such as a volume. On Databricks, also give
# MAGIC `overrides` such as `warehouse={catalog: main.tour}; tracking.experiment=/Shared/tour;
# MAGIC tracking.model_name=main.tour.model`.

# COMMAND ----------

dbutils.widgets.text("directory", "tour", "Output directory")
dbutils.widgets.text("overrides", "", "Overrides, separated by semicolons")
dbutils.widgets.text("item", "", "Item to explain (optional)")

# COMMAND ----------

from pathlib import Path

from coldlift import demo, pipeline
from coldlift.cli import console
from coldlift.config import load
from coldlift.report import charts

output_directory = Path(dbutils.widgets.get("directory"))
start_date, end_date = demo.RUN_DATES[0], demo.RUN_DATES[-1]
if not (output_directory / "inputs" / "events" / f"dt={end_date}").exists():
    demo.generate_demo_inputs(demo.prepare_demo(output_directory))
overrides = filter(str.strip, dbutils.widgets.get("overrides").split(";"))
config = load(output_directory / "coldlift.yaml", overrides)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Run the days
# MAGIC
# MAGIC Each day trains a predictor, grades new items, evaluates trials, and publishes bids and prices.

# COMMAND ----------

if pipeline.read_table("ecosystem", config, end_date, spark=spark).isEmpty():
    results = pipeline.run(config, start_date, end_date, spark=spark, progress=console.show_progress)
    console.print_run_summary(config, results)
report = pipeline.make_report(config, end_date, spark=spark)

# COMMAND ----------

# MAGIC %md
# MAGIC ## Potentials and stages
# MAGIC
# MAGIC An item's potential is the 40th percentile of its predicted CTR over users. Its rank sets its stage.

# COMMAND ----------

potentials = pipeline.read_table("potentials", config, end_date, spark=spark).toPandas()
figure, axes = charts.create_figure("potential", "items")
potentials_by_stage = {f"stage {stage}": values for stage, values in potentials.groupby("stage")["p40"]}
axes.hist([*potentials_by_stage.values()], 20, stacked=True, label=[*potentials_by_stage])
charts.format_percent_axes(axes, "x")
display(charts.add_legend(figure))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Trial outcomes and pacing

# COMMAND ----------

display(charts.plot_funnel(report.data))
display(charts.plot_hourly_pacing(report.data))

# COMMAND ----------

# MAGIC %md
# MAGIC ## Explain one item

# COMMAND ----------

transitions = pipeline.read_table("transitions", config, end_date, spark=spark)
item_id = dbutils.widgets.get("item") or transitions.orderBy("exposures", ascending=False).first().item_id
console.print_explanation(config, pipeline.explain(config, item_id, end_date, spark=spark))

# COMMAND ----------

# MAGIC %md
# MAGIC ## The full report

# COMMAND ----------

displayHTML(report.html)
