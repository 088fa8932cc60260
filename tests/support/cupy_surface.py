"""The names and keywords that the stand-in offers: a subset of CuPy 14.3's.

``name(a,b)`` lists the parameters where CuPy's differ from NumPy's.
"""

import re


def _parse(text):
    entries = re.findall(r"(\w+)(?:\((.*?)\))?", text)
    return {name: tuple(keywords.split(",")) if keywords else None for name, keywords in entries}


#: NumPy's own objects, which CuPy re-exports.
SHARED = """
bool bool_ broadcast_shapes complex128 complex64 complexfloating dtype e finfo float16 float32
float64 floating generic iinfo inexact inf int16 int32 int64 int8 int_ integer intp isdtype
isscalar issubdtype nan ndindex newaxis number pi promote_types s_ signedinteger uint16 uint32
uint64 uint8 unsignedinteger
""".split()  # noqa: SIM905

#: NumPy's ufuncs that CuPy lacks; it has all the others.
MISSING_UFUNCS = {"isnat", "matvec", "spacing", "vecdot", "vecmat"}

UFUNC_METHODS = {
    "reduce": {"add", "multiply"},
    "accumulate": {"add", "multiply"},
    "reduceat": {"add"},
    "at": {"add", "subtract", "maximum", "minimum", "bitwise_and", "bitwise_or", "bitwise_xor"},
}

#: Functions that take host data, or no array at all.
CREATORS = _parse("""
arange(start,stop,step,dtype) array(dtype,copy,order,ndmin) asanyarray(a,dtype,order,copy)
asarray(a,dtype,order,copy) bartlett blackman can_cast diag_indices empty(shape,dtype,order)
eye(N,M,k,dtype,order) full(shape,fill_value,dtype,order) hamming hanning identity(n,dtype)
indices(dimensions,dtype) ix_ linspace(start,stop,num,endpoint,retstep,dtype,axis) logspace
ones(shape,dtype,order) result_type tri(N,M,k,dtype) tril_indices triu_indices
zeros(shape,dtype,order) iscomplexobj isrealobj ndim shape size
""")

FUNCTIONS = _parse("""
all(a,axis,out,keepdims) allclose amax(a,axis,out,keepdims) amin(a,axis,out,keepdims) angle
any(a,axis,out,keepdims) append argmax(a,axis,out,keepdims) argmin(a,axis,out,keepdims)
argpartition(a,kth,axis) argsort(a,axis,kind) argwhere around array_equal array_split
ascontiguousarray(a,dtype) asfortranarray(a,dtype) astype(x,dtype,copy) atleast_1d atleast_2d
atleast_3d average bincount broadcast_arrays(args) broadcast_to(array,shape) choose
clip(a,a_min,a_max,out) column_stack compress concat(axis,out,dtype,casting)
concatenate(axis,out,dtype,casting) convolve copy(a,order) copyto correlate count_nonzero(a,axis)
cross cumprod cumsum cumulative_prod cumulative_sum delete(arr,axis) diag diagflat diagonal diff
digitize dot dstack einsum(dtype,optimize) empty_like(dtype,order,shape) expand_dims fill_diagonal
flatnonzero flip(axis) fliplr(a) flipud(a) full_like(a,fill_value,dtype,order,shape) gradient
hstack imag inner interp isclose iscomplex isfortran isin(element,test_elements,invert) isneginf
isposinf isreal kron lexsort(keys) matrix_transpose max(a,axis,out,keepdims) may_share_memory
mean(a,axis,dtype,out,keepdims) median meshgrid(indexing,sparse,copy) min(a,axis,out,keepdims)
moveaxis nan_to_num nanargmax(a,axis) nanargmin(a,axis) nancumprod nancumsum
nanmax(a,axis,out,keepdims) nanmean(a,axis,dtype,out,keepdims) nanmedian
nanmin(a,axis,out,keepdims) nanprod(a,axis,dtype,out,keepdims)
nanstd(a,axis,dtype,out,ddof,keepdims) nansum(a,axis,dtype,out,keepdims)
nanvar(a,axis,dtype,out,ddof,keepdims) nonzero ones_like(a,dtype,order,shape) outer pad
partition(a,kth,axis) percentile(a,q,axis,out,method,keepdims) permute_dims
prod(a,axis,dtype,out,keepdims) ptp put put_along_axis putmask
quantile(a,q,axis,out,method,keepdims) ravel ravel_multi_index real repeat
reshape(shape,order,copy) roll rollaxis rot90(k,axes) round searchsorted select shares_memory
sinc sort(a,axis,kind) split squeeze stack(axis,out,dtype,casting)
std(a,axis,dtype,out,ddof,keepdims) sum(a,axis,dtype,out,keepdims) swapaxes
take_along_axis tensordot tile trace transpose tril triu
unique(ar,return_index,return_inverse,return_counts,axis,equal_nan) unravel_index(indices,order)
vander var(a,axis,dtype,out,ddof,keepdims) vdot vstack where zeros_like(a,dtype,order,shape)
""")

LINALG = _parse("""
cholesky(a) cond det eig eigh eigvals eigvalsh inv lstsq matmul matrix_power(n) matrix_rank(tol)
norm pinv(a,rcond) qr slogdet solve svd(a,full_matrices,compute_uv) tensordot(axes)
""")

FFT = _parse("""
fft(a,n,axis,norm) fft2(a,s,axes,norm) fftn(a,s,axes,norm) fftshift ifft(a,n,axis,norm)
ifft2(a,s,axes,norm) ifftn(a,s,axes,norm) ifftshift irfft(a,n,axis,norm) irfft2(a,s,axes,norm)
irfftn(a,s,axes,norm) rfft(a,n,axis,norm) rfft2(a,s,axes,norm) rfftn(a,s,axes,norm)
""")
FFT_CREATORS = _parse("fftfreq(n,d) rfftfreq(n,d)")

STRIDE_TRICKS = _parse("as_strided(x,shape,strides) sliding_window_view(x,window_shape,axis)")

METHODS = _parse("""
all(axis,out,keepdims) any(axis,out,keepdims) argmax(axis,out,keepdims) argmin(axis,out,keepdims)
argsort(axis,kind) astype(dtype,order,copy) clip(min,max,out) conj conjugate copy(order) cumprod
cumsum diagonal dot fill flatten max(axis,out,keepdims) mean(axis,dtype,out,keepdims)
min(axis,out,keepdims) nonzero prod(axis,dtype,out,keepdims) ravel repeat reshape(order,copy) round
searchsorted sort(axis,kind) squeeze std(axis,dtype,out,ddof,keepdims) sum(axis,dtype,out,keepdims)
swapaxes trace transpose var(axis,dtype,out,ddof,keepdims) view(dtype)
""")

CUBLAS = _parse("dgmm gemm syrk")
SCIPY_LINALG = _parse("lu_factor solve_triangular")

#: Functions and methods that launch nothing: they return a view, or a fact about an array.
VIEWS = set(
    _parse("""
array_split as_strided atleast_1d atleast_2d atleast_3d broadcast_arrays broadcast_to can_cast
diagonal empty empty_like expand_dims flip fliplr flipud imag iscomplexobj isfortran isrealobj
matrix_transpose may_share_memory moveaxis ndim permute_dims real result_type rollaxis rot90 shape
size sliding_window_view split squeeze swapaxes transpose view
""")
)

#: Those that move values and do no arithmetic, unless they cast.
COPIES = set(
    _parse("""
append array asanyarray asarray ascontiguousarray asfortranarray astype choose column_stack compress
concat concatenate copy delete diag diagflat dstack flatten full full_like hstack meshgrid ones_like
pad ravel repeat reshape roll select stack take_along_axis tile tril triu vstack where zeros_like
""")
)

#: Those whose first argument is a sequence of arrays.
OF_SEQUENCES = set(
    _parse("column_stack concat concatenate dstack hstack ravel_multi_index select stack vstack")
)

#: Those that cuBLAS computes.
PRODUCTS = set(_parse("dot einsum inner matmul tensordot"))

#: Those that change their first argument.
WRITERS = set(_parse("at put put_along_axis putmask sort"))

#: Those that read from the device, to learn a size, a status or whether to warn.
READING_BACK = set(
    _parse("""
argpartition argwhere bincount choose compress cond delete flatnonzero item lstsq lu_factor nanmax
nanmin nonzero percentile pinv quantile ravel_multi_index unique
""")
)

#: Those whose new arrays may be in another order than C's.
OWN_ORDER = set(
    _parse("""
array asanyarray asarray asfortranarray astype copy dgmm eigh eye fft full full_like gemm gradient
ifft inv irfft lu_factor nan_to_num ones ones_like pad qr reshape rfft solve solve_triangular svd
syrk tile zeros zeros_like
""")
)
