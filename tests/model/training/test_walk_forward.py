import numpy as np
import pyarrow.compute as pc

import model_fixtures
from coldlift.model.training import walk_forward
from model_fixtures import attach_embeddings, generate_examples, score_examples, train_stacked_model


def test_each_day_is_predicted_by_the_model_trained_on_the_earlier_days():
    foundation = model_fixtures.get_foundation_model("deepfm")
    model = model_fixtures.get_stacked_model("deepfm")
    rows = generate_examples(2, 2000, is_cold=True)
    predictions, _ = walk_forward.run_walk_forward(attach_embeddings(rows[::-1], model), model, 1e-4, 0)
    expected = []
    for day in pc.unique(rows["day"]):
        day_rows = rows.filter(pc.field("day") == day)
        expected.append(score_examples(model, day_rows)["cold_score"])
        model = train_stacked_model(foundation, day_rows, initial_model=model)
    assert len(expected) == 4
    np.testing.assert_allclose(
        predictions.sort_by("event_time")["cold_score"], np.concatenate(expected), 1e-5
    )
    assert pc.sum(predictions["click"]) == pc.sum(rows["click"])
