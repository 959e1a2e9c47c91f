"""All that a fitted model can say about some queries, by the public interface alone."""

import numpy as np

import dasksub

METHODS = ("predict", "decision_function", "class_scores", "transform", "outlier_scores")
ATTRIBUTES = ("classes_", "labels_", "outlier_scores_", "outliers_", "components_")


def queries_for(name, images):
    return [images[:, 0], images[:, 1:]] if name.startswith("views") else images


def answers_of(model, name, images, labels):
    queries = queries_for(name, images)
    found = {each: getattr(model, each)(queries) for each in METHODS if hasattr(model, each)}
    found |= {each: getattr(model, each) for each in ATTRIBUTES if hasattr(model, each)}
    if hasattr(model, "predict"):
        scores = dasksub.score(model, queries, top_k=2)
        found |= {f"score.{key}": array for key, array in scores.items()}
    if hasattr(model, "decompose"):
        found |= {f"decompose.{key}": array for key, array in model.decompose(queries).items()}
    if hasattr(model, "partial_fit"):
        enrolled, others = queries_for(name, images[::2]), queries_for(name, images[1::2])
        model.partial_fit(enrolled, np.where(labels[::2] == "oak", "yew", labels[::2]))
        found["partial_fit"] = model.class_scores(others)
    return {key: np.asarray(value) for key, value in found.items()}
