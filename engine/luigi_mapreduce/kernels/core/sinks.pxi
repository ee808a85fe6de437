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


cdef int put_digits(Buffer out, int64_t number) except -1:
    cdef char digits[20]
    cdef int start = 20
    cdef uint64_t rest = number if number >= 0 else -<uint64_t>number
    while rest or start == 20:
        start -= 1
        digits[start] = c"0" + rest % 10
        rest //= 10
    if number < 0:
        put_tag(out, c"-")
    return out.append(digits + start, 20 - start)


cdef bint put_real(Buffer out, double real) except -1:
    """False unless it is in the range that Python writes with no exponent."""
    cdef char digits[32]
    if not (1e-4 <= real < 1e15 or 1e-4 <= -real < 1e15):
        return False
    cdef size_t size = shortest_digits(digits, 32, real)
    out.append(digits, size)
    if size and memchr(digits, c".", size) == NULL:
        out.append(b".0", 2)
    return size > 0


cdef bint put_text(Buffer out, item) except -1:
    """False if it is no UTF-8."""
    cdef Py_ssize_t size, at
    cdef const char* text = utf8_or_null(item, &size)
    if text == NULL:
        return False
    if not (memchr(text, 9, size) or memchr(text, 10, size) or memchr(text, 13, size)):
        out.append(text, size)
        return True
    for at in range(size):
        if text[at] == 9 or text[at] == 10 or text[at] == 13:
            put_number(out, c"\\", c"t" if text[at] == 9 else c"n" if text[at] == 10 else c"r", 1)
        else:
            put_tag(out, text[at])
    return True


cdef Py_ssize_t put_fields(Buffer out, item, int depth) except -2:
    """Write an item's fields as `tsv.line` does, each with a tab. Returns their number, or -1."""
    cdef int64_t number
    cdef Py_ssize_t count = 0, more
    if type(item) is str:
        if not put_text(out, item):
            return -1
    elif type(item) is int and fits_int64(item, &number):
        put_digits(out, number)
    elif type(item) is float:
        if not put_real(out, item):
            put_text(out, str(item))
    elif type(item) is bool or type(item) is date or type(item) is datetime:
        put_text(out, str(item))
    elif type(item) is tuple or type(item) is list:
        for each in item:
            more = put_fields(out, each, depth + 1) if depth < DEEPEST else -1
            if more < 0:
                return -1
            count += more
        return count
    elif item is not None:
        for each in tsv.spread(item):
            if not put_text(out, tsv.field(each)):
                return -1
            put_tag(out, 9)
            count += 1
        return count
    put_tag(out, 9)
    return 1


@cython.final
cdef class Rows(Sink):
    cdef Binaries orders, texts, packed, shapes
    cdef size_t marked_rows, marked_size
    cdef Buffer text, row, shape

    def __cinit__(self, size_t limit):
        self.limit, self.text, self.row, self.shape = limit, Buffer(), Buffer(), Buffer()
        self.start_anew()

    def take(self):
        cdef Binaries column
        held = self.orders, self.texts, self.packed, self.shapes
        self.start_anew()
        return tuple([column.series() for column in held])

    cdef start_anew(self):
        self.orders, self.texts, self.packed, self.shapes = Binaries(), Binaries(), Binaries(), Binaries()
        self.size = 0

    cdef void begin(self) noexcept:
        self.marked_rows, self.marked_size = self.orders.length(), self.size

    cdef size_t put(self, tag, item) except 0:
        cdef bytes text, packed, shape
        cdef bytes order = tag if type(tag) is bytes else b""
        row = tuple(item) if type(item) is list else (item,) if type(item) is str else item
        if type(row) is tuple and self.write(<tuple>row):
            self.texts.append(self.text.data, self.text.size - 1)
            self.packed.append(self.row.data, self.row.size)
            self.shapes.append(self.shape.data, self.shape.size)
            self.size += self.text.size - 1 + self.row.size
        else:
            text, packed, shape = rows.written(item)
            self.texts.append(text, len(text))
            self.packed.append(packed, len(packed))
            self.shapes.append(shape, len(shape))
            self.size += len(text) + len(packed)
        self.orders.append(order, len(order))
        self.size += ROW_COST
        return self.size - self.marked_size

    cdef bint write(self, tuple row) except -1:
        """False if the row is left to `rows.written`."""
        cdef Py_ssize_t count, size = 0
        cdef size_t unescaped = 0
        cdef bint is_all_text = True
        self.text.size = self.row.size = self.shape.size = 0
        for item in row:
            count = put_fields(self.text, item, 0)
            if count < 0:
                return False
            put_tag(self.shape, NONE if item is None else min(count, NONE - 1))
            is_all_text = is_all_text and type(item) is str
            if is_all_text:
                utf8_or_null(item, &size)
                unescaped += size + 1
        if not is_all_text or unescaped != self.text.size:
            put_value(self.row, row)
        return self.text.size > 0

    cdef int undo(self) except -1:
        cdef Binaries column
        for column in self.orders, self.texts, self.packed, self.shapes:
            column.truncate(self.marked_rows)
        self.size = self.marked_size
        return 0
