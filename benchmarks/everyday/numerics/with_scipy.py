from scipy import linalg, sparse


def csr_product(starts, columns, values, x):
    return sparse.csr_array((values, columns, starts), (len(starts) - 1, len(x))) @ x


def tridiagonal(lower, diagonal, upper, right):
    """The systems are not coupled, so they make one long one."""
    x = linalg.lapack.dgtsv(lower.ravel()[1:], diagonal.ravel(), upper.ravel()[:-1], right.ravel())[3]
    return x.reshape(right.shape)
