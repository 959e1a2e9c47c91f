"""All that a fitted model can say about some queries, by the public interface alone."""

import copy

import numpy as np
import scipy.sparse

import dasksub

METHODS = ("predict", "decision_function", "class_scores", "transform", "outlier_scores")
ATTRIBUTES = ("classes_", "labels_", "outlier_scores_", "outliers_", "components_")
# A model of format 1 cannot give these.
NEWER_ATTRIBUTES = ("class_weight_", "cluster_sizes_", "cluster_means_", "exemplars_", "stability_")


def wide_rows(images):
    """A few of 20,000 features: some that tell the classes apart, and loud ones that do not."""
    flat = images.reshape(len(images), -1).astype(float)
    loud = np.sin(flat[:, :1] * np.arange(1000, 1060))
    rows = scipy.sparse.csr_array(np.hstack([abs(flat), loud * (loud > 0.5)]))
    return scipy.sparse.csr_array((rows.data, 250 * rows.indices, rows.indptr), (len(flat), 20_000))


def queries_for(name, images):
    if name.startswith("gaps"):
        return np.where(np.arange(images.size).reshape(images.shape) % 7, images, np.nan)
    if name.startswith("wide"):
        return wide_rows(images)
    if name.startswith("flat"):
        return images.reshape(len(images), -1)
    return [images[:, 0], images[:, 1:]] if name.startswith("views") else images


def newer_answers_of(model, queries):
    found = {each: getattr(model, each) for each in NEWER_ATTRIBUTES if hasattr(model, each)}
    if isinstance(means := found.get("cluster_means_"), list | tuple):  # one for each view
        found["cluster_means_"] = np.hstack([view.reshape(len(view), -1) for view in means])
    if hasattr(model, "candidates_"):
        found |= {f"candidates_.{key}": list(column) for key, column in model.candidates_.items()}
    if hasattr(model, "predict_proba"):
        found["predict_proba"] = model.predict_proba(queries)
        found["score.probability"] = dasksub.score(model, queries, probability=True)["probability"]
    if isinstance(model, dasksub.SRMPClassifier) or getattr(model, "keep_rows", False):
        found |= {f"explain.{key}": array for key, array in model.explain(queries, 2).items()}
    if hasattr(model, "forget"):
        smaller = copy.deepcopy(model).forget("ash")
        found["forget"] = smaller.class_scores(queries)
        found["forget.typicality"] = dasksub.score(smaller, queries)["typicality"]
    return found


def answers_of(model, name, images, labels, version):
    queries = queries_for(name, images)
    found = {each: getattr(model, each)(queries) for each in METHODS if hasattr(model, each)}
    found |= {each: getattr(model, each) for each in ATTRIBUTES if hasattr(model, each)}
    if hasattr(model, "predict"):
        scores = dasksub.score(model, queries, top_k=2)
        found |= {f"score.{key}": array for key, array in scores.items()}
    if hasattr(model, "decompose"):
        found |= {f"decompose.{key}": array for key, array in model.decompose(queries).items()}
    if version > 1:
        found |= newer_answers_of(model, queries)
    if hasattr(model, "partial_fit"):
        enrolled, others = queries_for(name, images[::2]), queries_for(name, images[1::2])
        model.partial_fit(enrolled, np.where(labels[::2] == "oak", "yew", labels[::2]))
        found["partial_fit"] = model.class_scores(others)
    return {key: np.asarray(value) for key, value in found.items()}
