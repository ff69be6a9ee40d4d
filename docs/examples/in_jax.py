"""An nbdist log-likelihood inside JAX, where `jit`, `grad` and `vmap` all work on it."""

import jax
import jax.numpy as jnp
import numpy as np

import nbdist

jax.config.update("jax_enable_x64", True)


def skew_normal_loglik(y):
    """Return a JAX function of ``alpha, loc, scale``. Any of them may have a value for each row."""

    def on_host(*parameters):
        try:
            value, gradient = nbdist.SkewNormal(*map(np.asarray, parameters)).loglik_and_grad(y)
        except ValueError:  # a sampler may propose anything
            return np.float64(-np.inf), tuple(np.full(p.shape, np.nan) for p in parameters)
        return value, tuple(gradient)

    def both(*parameters):
        shapes = [jax.ShapeDtypeStruct(jnp.shape(p), float) for p in (0.0, *parameters)]
        shapes = shapes[0], tuple(shapes[1:])
        return jax.pure_callback(on_host, shapes, *parameters, vmap_method="sequential")

    @jax.custom_vjp
    def loglik(alpha, loc, scale):
        return both(alpha, loc, scale)[0]

    loglik.defvjp(both, lambda gradient, weight: tuple(weight * part for part in gradient))
    return loglik


if __name__ == "__main__":
    loglik = skew_normal_loglik(nbdist.SkewNormal(3.0).rvs(100, rng=0))
    print(jax.jit(jax.value_and_grad(lambda u: loglik(u[0], u[1], jnp.exp(u[2]))))(jnp.ones(3)))
