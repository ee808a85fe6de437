# distutils: language = c++
# cython: language_level = 3, auto_pickle = False, infer_types = True, cdivision = True
"""The core, compiled. `plain.py` says what each name does, and this must give the same bytes.

Common types are handled here. For any other, the plain Python function is called.
"""

cimport cython
from cpython.buffer cimport PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.bytes cimport PyBytes_FromStringAndSize
from cpython.datetime cimport (
    PyDateTime_DATE_GET_HOUR,
    PyDateTime_DATE_GET_MICROSECOND,
    PyDateTime_DATE_GET_MINUTE,
    PyDateTime_DATE_GET_SECOND,
    PyDateTime_GET_DAY,
    PyDateTime_GET_MONTH,
    PyDateTime_GET_YEAR,
    date_new,
    datetime_new,
    import_datetime,
)
from cpython.object cimport PyObject_GenericGetAttr, PyObject_GenericSetAttr
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE, PyTuple_New, PyTuple_SET_ITEM
from cpython.unicode cimport PyUnicode_DecodeUTF8
from libc.stdint cimport int8_t, int64_t, uint8_t, uint32_t, uint64_t
from libc.stdlib cimport free, realloc
from libc.string cimport memchr, memcmp, memcpy, memmove
from libcpp.algorithm cimport partial_sort, sort
from libcpp.vector cimport vector

import mmap
import sys
from datetime import date, datetime
from functools import partial
from itertools import chain

import polars as pl

from luigi_mapreduce.formats.write import instances
from luigi_mapreduce.formats.write import rows
from luigi_mapreduce.formats.write import tsv
from luigi_mapreduce.formats.write import values
from luigi_mapreduce.kernels.core import keys
from luigi_mapreduce.kernels.core import contract

cdef extern from *:
    """
    #if __cplusplus >= 201703L && __has_include(<charconv>)
    #include <charconv>
    #endif

    /* The shortest digits that read back as the number, as repr finds them but much sooner.
       Returns their count, or 0 if this C++ library cannot do it. */
    static inline size_t shortest_digits(char* target, size_t room, double number) {
    #if defined(__cpp_lib_to_chars)
        auto result = std::to_chars(target, target + room, number, std::chars_format::fixed);
        if (result.ec == std::errc()) return result.ptr - target;
    #endif
        return 0;
    }

    /* These two spare the commonest values a call into Python's library. */
    static inline const char* utf8_or_null(PyObject* text, Py_ssize_t* size) {
        if (PyUnicode_IS_COMPACT_ASCII(text)) {
            *size = PyUnicode_GET_LENGTH(text);
            return (const char*)PyUnicode_DATA(text);
        }
        const char* data = PyUnicode_AsUTF8AndSize(text, size);
        if (!data) PyErr_Clear();
        return data;
    }

    static inline int fits_int64(PyObject* item, int64_t* number) {
        int overflow = 0;
    #if PY_VERSION_HEX < 0x030C0000
        if (Py_SIZE(item) == 1) return *number = ((PyLongObject*)item)->ob_digit[0], 1;
    #else
        if (PyUnstable_Long_IsCompact((PyLongObject*)item))
            return *number = PyUnstable_Long_CompactValue((PyLongObject*)item), 1;
    #endif
        *number = PyLong_AsLongLongAndOverflow(item, &overflow);
        return !overflow;
    }
    """
    size_t shortest_digits(char* target, size_t room, double number) noexcept
    const char* utf8_or_null(object text, Py_ssize_t* size) noexcept
    bint fits_int64(object item, int64_t* number) noexcept
    bint PyGen_CheckExact(object item) noexcept
    void prefetch "__builtin_prefetch"(const void*) noexcept nogil
    const uint32_t SOURCES_CHECKSUM  # Defined by the build.

SOURCES = SOURCES_CHECKSUM
import_datetime()

include "table.pxi"
include "arrow.pxi"
include "packing.pxi"
include "instances.pxi"
include "order.pxi"
include "groups.pxi"
include "sinks.pxi"
include "collector.pxi"
include "sums.pxi"
include "columns.pxi"
include "ranking.pxi"
