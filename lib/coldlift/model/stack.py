"""The forward pass of the head stacked on its foundation, shared by training and scoring.

The foundation predicts clicks from warm items, the generator gives a cold item an embedding from its
features, and the head corrects the foundation's logit for cold items. In this module `weights` has the
subtrees "foundation", "generator" and "head".
"""

import jax
import jax.numpy as jnp

from coldlift.model.features import to_clipped_logit
from coldlift.model.fields import embed_fields, look_up_token_embeddings
from coldlift.model.foundations import FOUNDATIONS_BY_NAME
from coldlift.model.generator import fill_missing_embeddings
from coldlift.model.head import compute_head_correction, compute_head_item_tower, compute_head_user_tower
from coldlift.model.spec import Arrays, ModelSpec


def compute_user_towers(spec: ModelSpec, weights: Arrays, users: Arrays) -> Arrays:
    """Return the activations that depend only on the user."""
    foundation, foundation_weights = FOUNDATIONS_BY_NAME[spec.foundation], weights["foundation"]
    users = look_up_token_embeddings(foundation_weights, users)
    embeddings = embed_fields(foundation_weights, "user", users)
    return {
        "foundation": foundation.compute_tower(foundation_weights, "user", users, embeddings),
        "head": compute_head_user_tower(weights["head"], users, embeddings, foundation_weights["base_ctr"]),
    }


def compute_item_towers(spec: ModelSpec, weights: Arrays, items: Arrays) -> Arrays:
    """Return the activations that depend only on the item."""
    foundation, foundation_weights = FOUNDATIONS_BY_NAME[spec.foundation], weights["foundation"]
    is_warm, items = items["has_item_embedding"], look_up_token_embeddings(foundation_weights, items)
    if weights["generator"]:
        items = fill_missing_embeddings(spec, weights["generator"], foundation_weights, items)
    embeddings = embed_fields(foundation_weights, "item", items)
    return {
        "foundation": foundation.compute_tower(foundation_weights, "item", items, embeddings),
        "head": compute_head_item_tower(weights["head"], items, embeddings, foundation_weights["base_ctr"]),
        "is_warm": is_warm,
    }


def compute_stacked_logits(
    spec: ModelSpec, weights: Arrays, user_towers: Arrays, item_towers: Arrays, pairs: Arrays
) -> tuple[jax.Array, jax.Array]:
    """Return the foundation's logit and the stack's. They are equal for an item with an `item_embedding`."""
    offset = FOUNDATIONS_BY_NAME[spec.foundation].compute_logit_offset(
        weights["foundation"], user_towers["foundation"], item_towers["foundation"], pairs
    )
    foundation_logit = to_clipped_logit(weights["foundation"]["base_ctr"]) + offset
    correction = compute_head_correction(weights["head"], user_towers["head"], item_towers["head"], offset)
    return foundation_logit, foundation_logit + jnp.where(item_towers["is_warm"], 0.0, correction)


def compute_pair_logits(spec: ModelSpec, weights: Arrays, rows: Arrays) -> tuple[jax.Array, jax.Array]:
    """Return `compute_stacked_logits` of `rows`, each of which has the features of a user and an item."""
    towers = compute_user_towers(spec, weights, rows), compute_item_towers(spec, weights, rows)
    return compute_stacked_logits(spec, weights, *towers, rows)
