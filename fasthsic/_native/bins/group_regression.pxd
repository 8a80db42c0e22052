from fasthsic._native.arena cimport Arena
from fasthsic._native.bins.null_model cimport Partition

cdef enum:
    FEATURES = 3  # of a column

cdef struct Nuisance:
    # What a regression between groups allows for. Arrays have a row for each group.
    Partition blocks  # each has a mean of its own
    Py_ssize_t rank
    const double* basis  # (groups, rank): functions of unit variance
    # These times some slopes were taken from each response. Their errors have the noise's variance.
    Py_ssize_t slopes
    const double* shifts  # (groups, slopes), not padded

cdef struct Regression:
    Py_ssize_t groups
    const double* responses  # (groups, FEATURES + 1)
    const double* sizes  # (groups,): a response has the variance tau^2 + noise / size; 0 for none
    const double* noise  # (FEATURES,)
    Py_ssize_t count, step  # of the regressors, and from one group's to the next
    const double* regressors
    const Nuisance* nuisance  # or NULL

cdef struct Slope:
    # Of one response on one regressor; all 0 if there is none. For the variance v of a typical
    # response, the estimate has the variance max(v * inflation, least) / information + shared.
    float estimate, information, inflation, least, shared
    float variance, freedom  # the estimate of v, and its degrees of freedom
    float null_variance  # the same if no regressor counts
    float product, response_squares, regressor_squares  # weighted by the sizes

cdef struct Work:
    double* weights  # (groups,), of mean 1 where they are not 0
    double* table  # (groups, count + FEATURES): the regressors and responses, less the nuisance
    double* basis  # (groups, rank)
    double* weighted  # either of those, times the weights
    double* block_sums
    double* block_weights
    double* gram  # of the table
    double* factor
    double* coefficients  # (count, count + FEATURES): of the table on its regressors
    double* residuals  # (groups,)
    double* shift_sums  # (slopes, count + FEATURES)

cdef void carve_work(Arena* arena, Py_ssize_t groups, Py_ssize_t regressors,
                     const Nuisance* nuisance, Work* work) noexcept nogil
cdef void regress(const Regression* regression, Work* work, Slope* out) noexcept nogil
