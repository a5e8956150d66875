"""A reference forward pass and AUC: one pair at a time, in float64, sharing no code with `coldlift`."""

import itertools
import math

import numpy as np


def sigmoid(value):
    return 1 / (1 + math.exp(-value))


def to_logit(probability):
    probability = min(max(probability, 1e-6), 1 - 1e-6)
    return math.log(probability / (1 - probability))


class ReferenceModel:
    """Takes weight rows as dictionaries. A user or an item is a dictionary of its feature columns."""

    def __init__(self, rows):
        self.parts = {}
        for row in rows:
            values = np.reshape(row["values"], row["shape"]).astype(float)
            self.parts.setdefault(row["part"], {})[row["key"]] = values
        self.base_ctr = float(self.parts["constants"]["base_ctr"])
        self.zero_vector = np.zeros(self.parts["foundation"]["item_number_vectors"].shape[1])

    def predict_ctrs(self, user, item):
        """Return the foundation's CTR and the stack's."""
        foundation, head = self.parts["foundation"], self.parts["head"]
        user_fields = self._build_field_vectors("user", user)
        item_fields = self._build_field_vectors("item", self._generate_item_embedding(item))
        fields = user_fields + item_fields
        first_order = sum(field[0] for field in fields)
        second_order = sum(left[1:] @ right[1:] for left, right in itertools.combinations(fields, 2))
        logit_offset = (
            first_order + second_order + self._apply_mlp(foundation, user=user_fields, item=item_fields)
        )
        foundation_logit = to_logit(self.base_ctr) + logit_offset
        if item["item_embedding"] is not None:
            return sigmoid(foundation_logit), sigmoid(foundation_logit)

        cold_embedding = self._to_vector(item["cold_embedding"])
        category_ctr = (item["category_clicks"] + 10) / (item["category_exposures"] + 10 / self.base_ctr)
        user_counts = self._compute_count_features(user["user_clicks"], user["user_exposures"], self.base_ctr)
        item_counts = [
            *self._compute_count_features(item["natural_clicks"], item["natural_exposures"], category_ctr),
            *self._compute_count_features(item["boost_clicks"], item["boost_exposures"], category_ctr),
            to_logit(category_ctr) - to_logit(self.base_ctr),
            math.log(1 + min(item["age_days"], 60)) / 4,
        ]
        mlp_term = self._apply_mlp(
            head,
            score=[[logit_offset]],
            user=[*user_fields, user_counts],
            item=[cold_embedding, *item_fields[1:], item_counts],
        )
        skip_term = (
            head["direct_score"] * logit_offset
            + head["direct_user"] @ user_counts
            + head["direct_item"] @ item_counts
        )
        cold_term = cold_embedding[0] + sum(user_fields)[1:] @ cold_embedding[1:]
        return sigmoid(foundation_logit), sigmoid(foundation_logit + mlp_term + 4 * skip_term + cold_term)

    def _generate_item_embedding(self, item):
        generator = self.parts.get("generator")
        if not generator or item["item_embedding"] is not None:
            return item
        tokens = [self.parts["item_token"].get(str(token), self.zero_vector) for token in item["item_tokens"]]
        inputs = np.concatenate([*tokens, self._standardize_numbers("item", item)])
        inputs = (inputs - generator["input_centre"]) / generator["input_spread"]
        inputs /= max(np.linalg.norm(inputs) / 3, 1)
        hidden = np.maximum(inputs @ generator["w0"] + generator["b0"], 0) / math.sqrt(len(generator["b0"]))
        output = inputs @ generator["w_direct"] + hidden @ generator["w_out"]
        return item | {"item_embedding": generator["centre"] + generator["spread"] * output}

    def _standardize_numbers(self, entity_type, row):
        mean, std = self.parts["constants"][f"{entity_type}_scaling"]
        return np.clip((np.arcsinh(row[f"{entity_type}_numbers"]) - mean) / std, -4, 4)

    def _to_vector(self, values):
        return self.zero_vector if values is None else np.array(values, float)

    def _build_field_vectors(self, entity_type, row):
        tokens = self.parts.get(f"{entity_type}_token", {})
        bias, vector = np.exp(2 * self.parts["foundation"][f"direct_{entity_type}_trust"])
        fields = [
            self._to_vector(row[f"{entity_type}_embedding"]) * [bias, *[vector] * (len(self.zero_vector) - 1)]
        ]
        fields += [tokens.get(str(token), self.zero_vector) for token in row[f"{entity_type}_tokens"]]
        vectors = self.parts["foundation"][f"{entity_type}_number_vectors"]
        return [*fields, *(self._standardize_numbers(entity_type, row)[:, None] * vectors)]

    @staticmethod
    def _compute_count_features(clicks, exposures, prior_ctr):
        rates = [
            (clicks + prior_clicks) / (exposures + prior_clicks / prior_ctr) for prior_clicks in (1.5, 10)
        ]
        return [*(to_logit(rate) - to_logit(prior_ctr) for rate in rates), math.log(1 + exposures) / 4]

    @staticmethod
    def _apply_mlp(weights, **inputs):
        hidden = np.concatenate([part for parts in inputs.values() for part in parts])
        matrices = [np.vstack([weights[f"w0_{name}"] for name in inputs])]
        matrices += [weights[f"w{layer}"] for layer in range(1, 9) if f"w{layer}" in weights]
        for layer, matrix in enumerate(matrices):
            hidden = np.maximum(hidden @ matrix + weights[f"b{layer}"], 0)
        return float(hidden @ weights["w_out"] + weights["b_out"])


def compute_reference_auc(scores, clicks):
    """Return the probability that a clicked row scores above an unclicked one."""
    clicks = np.asarray(clicks, bool)
    unclicked = np.sort(np.asarray(scores)[~clicks])
    below = (
        sum(np.searchsorted(unclicked, np.asarray(scores)[clicks], side) for side in ("left", "right")) / 2
    )
    return below.mean() / len(unclicked)
