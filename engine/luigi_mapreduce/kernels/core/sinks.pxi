# The loop that calls a job's function, and the result rows that it yields.

cdef size_t ROW_COST = contract.ROW_COST
cdef uint8_t NONE = rows.NONE


cdef class Sink:
    cdef readonly size_t limit, size, calls
    cdef tuple unfinished

    def feed(self, calls, function, bint spread):
        cdef bint is_resumed
        while True:
            is_resumed = self.unfinished is not None
            if is_resumed:
                tag, argument, yielded = self.unfinished
                self.unfinished = None
            elif self.size >= self.limit:
                return False
            else:
                call = next(calls, None)
                if call is None:
                    return True
                tag, argument = call
                call = None  # `enumerate` then uses the tuple again.
            self.begin()
            try:
                if not is_resumed:
                    yielded = function(*argument) if spread else function(argument)
                    if yielded is None or type(yielded) is list:
                        yielded = iter(yielded or ())
                    elif not PyGen_CheckExact(yielded):
                        yielded = contract.items_of(yielded)
                for item in yielded:
                    if self.put(tag, item) >= self.limit:
                        self.unfinished = tag, argument, yielded
                        return False
            except Exception as error:
                self.undo()
                raise contract.CallFailed(tag, argument, not is_resumed) from error
            self.calls += 1
            self.end()

    cdef void begin(self) noexcept:
        pass

    cdef size_t put(self, tag, item) except 0:
        raise NotImplementedError

    cdef int undo(self) except -1:
        return 0

    cdef int end(self) except -1:
        return 0


cdef bint put_field(Buffer out, item) except -1:
    """A field and a tab, as `tsv.line` writes them. False unless it is of a plain type."""
    cdef Py_ssize_t size = 0
    cdef const char* text = NULL
    if type(item) is int or type(item) is float or type(item) is bool:
        item = str(item)
    if type(item) is str:
        text = utf8_or_null(item, &size)
        if text == NULL:
            return False
    elif item is not None:
        return False
    if size and (memchr(text, 9, size) or memchr(text, 10, size) or memchr(text, 13, size)):
        return False
    out.append(text, size)
    put_tag(out, 9)
    return True


@cython.final
cdef class Rows(Sink):
    cdef list tags, texts, packed, shapes
    cdef size_t marked_rows, marked_size
    cdef Buffer text, row, shape

    def __cinit__(self, size_t limit):
        self.limit, self.text, self.row, self.shape = limit, Buffer(), Buffer(), Buffer()
        self.take()

    def take(self):
        held = self.tags, self.texts, self.packed, self.shapes
        self.tags, self.texts, self.packed, self.shapes, self.size = [], [], [], [], 0
        return held

    cdef void begin(self) noexcept:
        self.marked_rows, self.marked_size = len(self.tags), self.size

    cdef size_t put(self, tag, item) except 0:
        if type(item) is tuple and self.write(<tuple>item):
            text, packed = self.text.data[: self.text.size - 1], self.row.data[: self.row.size]
            shape = self.shape.data[: self.shape.size]
        else:
            text, packed, shape = rows.written(item)
        self.tags.append(tag)
        self.texts.append(text)
        self.packed.append(packed)
        self.shapes.append(shape)
        self.size += len(text) + len(packed) + ROW_COST
        return self.size - self.marked_size

    cdef bint write(self, tuple row) except -1:
        """False unless each item is a plain field or a tuple of them."""
        self.text.size = self.row.size = self.shape.size = 0
        for item in row:
            if type(item) is tuple:
                put_tag(self.shape, min(len(<tuple>item), NONE - 1))
                for each in <tuple>item:
                    if not put_field(self.text, each):
                        return False
            else:
                put_tag(self.shape, NONE if item is None else 1)
                if not put_field(self.text, item):
                    return False
        put_value(self.row, row)
        return self.text.size > 0

    cdef int undo(self) except -1:
        for column in self.tags, self.texts, self.packed, self.shapes:
            del column[self.marked_rows :]
        self.size = self.marked_size
        return 0
