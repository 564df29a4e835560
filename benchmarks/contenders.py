"""Each library's way to the same optimum. A contender takes (problem, tol) and returns
(coef, intercept), with a leading axis of fits where there are several."""

import numpy as np


def ours(problem, tol):
    import logreg_jax as lr

    X = problem.X if problem.table is None else problem.table
    model = lr.fit(X, problem.y, l2=problem.l2, multinomial=problem.multinomial, **_tol(tol))
    if problem.l2 == 0:
        assert model.se is not None
    return model.coef, model.intercept


def _tol(tol):
    return {} if tol is None else {"tol": tol}


def _sklearn_style(estimator, problem, tol, weights=None, **options):
    C = 1 / problem.l2
    fitted = estimator(C=C, tol=tol, max_iter=5000, **options).fit(problem.X, problem.y, weights)
    return fitted.coef_.T.squeeze(), fitted.intercept_.squeeze()


def sklearn(solver, **options):
    def fit(problem, tol):
        from sklearn.linear_model import LogisticRegression

        return _sklearn_style(LogisticRegression, problem, tol, solver=solver, **options)

    return fit


def intelex(problem, tol):
    from sklearnex.linear_model import LogisticRegression

    return _sklearn_style(LogisticRegression, problem, tol)


def glum(problem, tol):
    from glum import GeneralizedLinearRegressor

    fitted = GeneralizedLinearRegressor(
        family="binomial",
        alpha=problem.l2 / len(problem.y),
        l1_ratio=0,
        gradient_tol=tol,
        drop_first=problem.table is not None,
    ).fit(problem.X if problem.table is None else problem.table, problem.y)
    return fitted.coef_, fitted.intercept_


def statsmodels(problem, tol):
    from statsmodels.discrete.discrete_model import Logit
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    X = problem.with_ones  # built once, outside the timing
    if problem.l2:
        alpha = np.r_[0, np.full(X.shape[1] - 1, problem.l2 / len(X))]
        model = GLM(problem.y, X, family=Binomial())
        params = model.fit_regularized(alpha=alpha, L1_wt=0, opt_method="bfgs").params
    else:
        result = Logit(problem.y, X).fit(disp=0, tol=tol * 100)
        params, _ = result.params, result.bse
    return params[1:], params[0]


def our_bootstrap(problem, tol):
    import logreg_jax as lr

    fits = lr.bootstrap(problem.X, problem.y, l2=problem.l2, replicates=1000, seed=0, **_tol(tol))
    return fits.coef, fits.intercept


def sklearn_bootstrap(solver):
    def fit(problem, tol):
        from sklearn.linear_model import LogisticRegression

        fits = [
            _sklearn_style(LogisticRegression, problem, tol, weights, solver=solver)
            for weights in problem.weights
        ]
        return tuple(map(np.array, zip(*fits, strict=True)))

    return fit


def our_cv(problem, tol):
    import logreg_jax as lr

    result = lr.cross_validate(
        problem.X, problem.y, l2=problem.grid, folds=problem.folds, **_tol(tol)
    )
    return result.fold_coef.reshape(-1, problem.X.shape[1]), result.fold_intercept.ravel()


def _splits(problem):
    return [
        (np.flatnonzero(problem.folds != k), np.flatnonzero(problem.folds == k)) for k in range(5)
    ]


def sklearn_cv(solver):
    def fit(problem, tol):
        from sklearn.linear_model import LogisticRegressionCV

        # It holds C fixed on each fold's 4/5 of the rows, where we hold l2/m fixed.
        fitted = LogisticRegressionCV(
            Cs=1 / (0.8 * problem.grid),
            l1_ratios=(0,),
            cv=_splits(problem),
            scoring="neg_log_loss",
            solver=solver,
            tol=tol,
            max_iter=5000,
            use_legacy_attributes=False,
        ).fit(problem.X, problem.y)
        table = fitted.coefs_paths_.reshape(-1, problem.X.shape[1] + 1)
        return table[:, :-1], table[:, -1]

    return fit


def glum_cv(problem, tol):
    from glum import GeneralizedLinearRegressorCV

    fitted = GeneralizedLinearRegressorCV(
        family="binomial",
        alphas=problem.grid / len(problem.y),
        l1_ratio=0,
        cv=_splits(problem),
        gradient_tol=tol,
    ).fit(problem.X, problem.y)
    return fitted.coef_path_.reshape(-1, problem.X.shape[1]), fitted.intercept_path_.ravel()


def our_path(problem, tol):
    import logreg_jax as lr

    fits = lr.path(problem.X, problem.y, l1=problem.grid, **_tol(tol))
    return fits.coef, fits.intercept


def adelie_path(problem, tol):
    import adelie

    from logreg_jax.runtime.threads import WORKERS

    state = adelie.grpnet(
        adelie.matrix.dense(problem.by_column, n_threads=WORKERS),
        adelie.glm.binomial(problem.y),
        lmda_path=problem.grid / len(problem.y),
        tol=tol / 1e4,
        irls_tol=tol / 1e4,
        early_exit=False,
        n_threads=WORKERS,
        progress_bar=False,
    )
    return state.betas.toarray(), state.intercepts


def glum_path(problem, tol):
    from glum import GeneralizedLinearRegressor

    fitted = GeneralizedLinearRegressor(
        family="binomial",
        alpha=list(problem.grid / len(problem.y)),
        alpha_search=True,
        l1_ratio=1,
        gradient_tol=tol,
    ).fit(problem.X, problem.y)
    return fitted.coef_path_, fitted.intercept_path_


def skglm_path(problem, tol):
    from skglm import SparseLogisticRegression

    model, fits = SparseLogisticRegression(tol=tol, warm_start=True, max_iter=100), []
    for l1 in problem.grid:
        model.set_params(alpha=l1 / len(problem.y)).fit(problem.by_column, problem.y)
        fits.append((model.coef_.ravel().copy(), float(np.squeeze(model.intercept_))))
    return tuple(map(np.array, zip(*fits, strict=True)))
