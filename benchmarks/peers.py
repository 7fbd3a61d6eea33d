"""Other libraries' recommenders, each as `peer(fitted rows, test rows, setting) -> predictions`."""

import numpy as np
import pandas as pd
from scipy import sparse

CMFREC_PENALTIES = (10, 15, 25, 40, 60, 100)


def rows_of(data):
    """Return the rows to fit and the test rows. Ids are numbered, with unknown ones last."""
    rows = pd.read_parquet(data / "reviews").sort_values(
        "split", key=lambda split: split == "test", kind="stable"
    )
    rows = rows.assign(
        u=pd.factorize(rows.user)[0], i=pd.factorize(rows.domain + "/" + rows.item)[0]
    )
    return rows[rows.split != "test"], rows[rows.split == "test"]


def myfm(fitted, test, rank):
    """Ordered probit with implicit feedback of both sides, 200 samples."""
    from myfm import MyFMOrderedProbit, RelationBlock

    n_users, n_items = (max(fitted[side].max(), test[side].max()) + 1 for side in "ui")
    rated = sparse.csr_array((np.ones(len(fitted)), (fitted.u, fitted.i)), shape=(n_users, n_items))

    def features(matrix):
        scale = sparse.diags_array(np.maximum(matrix.sum(1), 1) ** -0.5)
        return sparse.csr_matrix(sparse.hstack([sparse.eye_array(matrix.shape[0]), scale @ matrix]))

    sides = {"u": features(rated), "i": features(rated.T)}
    levels, level = np.unique(fitted.rating, return_inverse=True)

    def blocks(rows):
        return [RelationBlock(rows[side].to_numpy(), table) for side, table in sides.items()]

    model = MyFMOrderedProbit(rank=rank, random_seed=0)
    model.fit(
        None,
        level,
        X_rel=blocks(fitted),
        n_iter=200,
        group_shapes=[n_users, n_items, n_items, n_users],
    )
    return model.predict_proba(None, blocks(test)) @ levels


def cmfrec(fitted, test, penalty, sweeps=10):
    """Rank 8, with a penalty of 5 on biases. The domains' means are matched first."""
    from cmfrec import CMF

    means = fitted.groupby("domain").rating.mean()
    ratings = sparse.coo_matrix(
        ((fitted.rating - fitted.domain.map(means)).to_numpy(np.float32), (fitted.u, fitted.i))
    )
    model = CMF(
        k=8,
        lambda_=np.array([5.0, 5.0, *[penalty] * 4]),
        niter=sweeps,
        nthreads=1,
        verbose=False,
        precompute_for_predictions=False,
    ).fit(ratings)

    def rows(table, index):
        return np.concatenate([table, np.zeros_like(table[:1])])[np.minimum(index, len(table))]

    biases = rows(model.user_bias_, test.u) + rows(model.item_bias_, test.i)
    return (
        means["target"]
        + model.glob_mean_
        + biases
        + (rows(model.A_, test.u) * rows(model.B_, test.i)).sum(1)
    )


def cornac_hft(fitted, test, texts, rounds):
    """Return a function that fits and predicts, so that Cornac's tokenising is not timed."""
    from cornac.data import Dataset, TextModality
    from cornac.data.text import BaseTokenizer
    from cornac.models import HFT

    rows = Dataset.from_uir(list(zip(fitted.u, fitted.i, fitted.rating, strict=True)), seed=0)
    documents = fitted.merge(texts).fillna({"text": ""}).groupby("i").text.agg(" ".join)
    words = TextModality(
        documents.tolist(),
        documents.index.tolist(),
        BaseTokenizer(stop_words="english"),
        max_vocab=10_000,
    )
    rows.add_modalities(item_text=words.build(id_map=rows.iid_map))

    def run():
        model = HFT(
            k=8,
            max_iter=rounds,
            grad_iter=50,
            vocab_size=10_000,
            l2_reg=10.0,
            lambda_text=0.1,
            verbose=False,
            seed=0,
        )
        model.fit(rows)
        u, i = (
            test[side].map(ids).fillna(-1).astype(int).to_numpy()
            for side, ids in (("u", rows.uid_map), ("i", rows.iid_map))
        )
        products = (model.gamma_u[u] * model.gamma_i[i]).sum(1) * (u >= 0) * (i >= 0)
        return model.alpha + model.beta_u[u] * (u >= 0) + model.beta_i[i] * (i >= 0) + products

    return run


def errors_of(predictions, fitted, test):
    scale = fitted.rating[fitted.domain == "target"]
    return np.clip(np.asarray(predictions), scale.min(), scale.max()) - test.rating.to_numpy()
