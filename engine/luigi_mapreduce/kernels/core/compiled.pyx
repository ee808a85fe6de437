# distutils: language = c++
# cython: language_level = 3, auto_pickle = False
"""The core, compiled. `plain.py` says what each name does, and this must give the same bytes.

Common types are handled here. For any other, the plain Python function is called.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.long cimport PyLong_AsLongLongAndOverflow
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.string cimport memchr, memcmp, memcpy
from libcpp.algorithm cimport partial_sort, sort
from libcpp.string cimport string
from libcpp.vector cimport vector

import mmap

from luigi_mapreduce.formats import rows, values
from luigi_mapreduce.kernels import keys
from luigi_mapreduce.kernels.core import contract

cdef extern from *:
    const uint32_t SOURCES_CHECKSUM  # Defined by the build.
    void prefetch "__builtin_prefetch"(const void*) noexcept
    const char* utf8_or_null "PyUnicode_AsUTF8AndSize"(object, Py_ssize_t*) noexcept
    void PyErr_Clear() noexcept

SOURCES = SOURCES_CHECKSUM

cdef enum:
    # Tables are larger than the cache, so memory is asked for this many keys before any of it is used.
    AHEAD = 32


cdef inline uint64_t mixed(uint64_t one, uint64_t other) noexcept:
    cdef uint64_t value = (one ^ (other * 0x9E3779B97F4A7C15ULL)) * 0xBF58476D1CE4E5B9ULL
    value = (value ^ (value >> 32)) * 0x94D049BB133111EBULL
    return value ^ (value >> 32)


cdef inline uint64_t hashed(const char* data, size_t size) noexcept:
    """The last word overlaps the one before it, so nothing past the end is read."""
    cdef uint64_t value = size, word = 0
    cdef uint32_t head, tail
    cdef size_t at = 0
    if size >= 8:
        while at + 8 < size:
            memcpy(&word, data + at, 8)
            value = mixed(value, word)
            at += 8
        memcpy(&word, data + size - 8, 8)
    elif size >= 4:
        memcpy(&head, data, 4)
        memcpy(&tail, data + size - 4, 4)
        word = <uint64_t>head << 32 | tail
    elif size:
        word = <uint8_t>data[0] << 16 | <uint8_t>data[size >> 1] << 8 | <uint8_t>data[size - 1]
    return mixed(value, word)


include "packing.pxi"
include "sinks.pxi"
include "sums.pxi"
