"""The forms from which programs are made, by theme. A program draws on the core and on a few other themes.

`$kind` is an expression and `@kind` a variable, attribute or item that can be set. `%kind` is a new loop
variable. With a digit, a hole is filled alike throughout its form. `$block` is some statements, and `$body`
those of a loop. A form goes on in lines that are indented, or that begin with `else` and the like or `&`.

No form rounds in a way that compiled code is allowed to change, and none more than triples an int.
"""

import re
import textwrap

VALUES = {
    "int": "$digit | $digit | $digit | -$digit | 1000003",
    "count": "9 | 12 | 20 | 31",
    "float": "0.5 | -1.25 | 3.0 | 0.1",
    "flag": "True | False",
    "array": "reals($digit) | reals($digit) | reals($digit, 24)[::2]",
    "wholes": "wholes($digit)",
    "grid": "reals($digit, 36).reshape(12, 3) | reals($digit, 36).reshape(3, 12).T",
    "list": "[3, 1, 4] | wholes($digit).tolist() | list(range(30)) | [$digit]",
    "floats": "[0.5, 2.0] | reals($digit).tolist()",
    "arrays": "[reals(1), reals(2)] | [reals(3)] * 2",
    "lists": "[[1, 2], [3]] | [[0, 1]] * 3",
    "deque": "collections.deque([1, 2, 3]) | collections.deque([5], maxlen=4)",
    "heap": "[(0.5, 1)] | [(0.0, 2), (1.0, 1), (1.0, 3)]",
    "dict": """{1: 2, 0: 5} | {} | dict.fromkeys(range(7), 1) | collections.defaultdict(int)
        | collections.Counter([1, 1, 2])""",
    "names": "{'a': 1.0, 'b': 2.5} | {'b': 0.0}",
    "cells": "{(0, 1): 2} | {}",
    "set": "{1, 5} | set() | set(range(0, 40, 8))",
    "text": "'abcab' | 'the quick brown fox' | 'b' | 'naïve €uro'",
    "bytes": "b'abcab' | bytes(range(90, 120))",
    "box": "Box($digit) | Box($digit) | Lighter($digit)",
    "point": "Point($digit, 0.5)",
    "ring": "Ring([4, 5, 6]) | Ring(wholes(1))",
    "pair": "Pair($digit, 0.5) | Vector($digit, 1.5)",
    "tuple": "(1, 2, 3) | ($digit, 7)",
    "mode": "Mode.LOW | Mode.HIGH",
    "function": """halved | scaled | note | abs | counting() | adding($digit) | Box(2) | Box(1).advance
        | functools.partial(scaled, shift=$digit) | cached | checked | new_reader() | new_reader()""",
    "generator": "np.random.default_rng($digit) | np.random.Generator(np.random.MT19937($digit))",
    "source": "random.Random($digit)",
    "legacy": "np.random.RandomState($digit)",
    "frame": "pd.DataFrame({'price': reals($digit), 'size': wholes($digit)})",
    "iterator": "iter(range(500)) | itertools.count($digit) | iter([3, 1, 4] * 20)",
    "maybe": "None | $digit",
}
"""What a variable of each kind starts as."""

ODD_VALUES = {
    "int": "2**62 | -2**63 | 2**70 | True | np.int64(4) | np.int32(3) | Level.TWO | 2.0 | None",
    "count": "0 | 1 | 2 | 140",
    "float": "2 | np.float64(1.5) | np.float32(0.25) | math.inf | math.nan",
    "flag": "0 | np.True_ | None",
    "array": """reals(1, 5) | reals(2).astype('f4') | wholes(3) | reals(4).view(Tagged) | reals(5).tolist()
        | np.broadcast_to(1.5, 12)""",
    "wholes": "wholes(1).astype('i4') | wholes(2).tolist() | wholes(1, 13)",
    "list": "[] | Stack([1, 2]) | [1, 2.5, True] | (1, 2) | list(range(300)) | [2**65, 1]",
    "floats": "[] | [1, 0.5] | list(reals(1))",
    "deque": "collections.deque()",
    "heap": "[]",
    "dict": "Tally() | collections.OrderedDict({2: 1, 1: 2}) | {1.0: 2, False: 3} | {1: 0.5}",
    "set": "frozenset({1}) | {1.0, 'a'}",
    "text": "'' | np.str_('abc')",
    "bytes": "bytearray(b'abc') | b''",
    "box": "Watched(1) | Lenient(2) | Box(2**62) | Box(1.5)",
    "pair": "(1, 2.0)",
    "tuple": "() | (1.5, 2) | [1, 2]",
    "mode": "Level.ONE",
    "function": "float | str | None",
    "iterator": "iter([1, 2])",
}

CHANGES = {
    "array": "@[3] += 1 | @ = @[::-1] | @.flags.writeable = False",
    "wholes": "@[1] = 9",
    "list": "@.append(7) | @[0] = 8 | @.clear()",
    "floats": "@.append(0.25)",
    "arrays": "@[0][:] = 2 | @[-1] = @[0]",
    "lists": "@[0].append(4) | @[-1] = @[0]",
    "dict": "@[3] = 4 | @[1] = 9 | @.clear()",
    "names": "@['a'] = 4.0 | @['c'] = 1.0",
    "set": "@.add(3)",
    "box": """@.count = 40 | @.rate = 7 | @.partner = Box(5) | @.values = reals(8) | @.__class__ = Lighter
        | @.advance = halved | del @.level""",
    "point": "@.x = 11",
}
"""What the caller may do to a value between two calls."""

WORLD_CHANGES = """Box.rate += 1 | settings['gain'] += 1 | halved = scaled | scaled.__defaults__ = (3,)
    | scaled.__kwdefaults__['shift'] = 4 | Box.advance = Box.__call__ | halved.__code__ = checked.__code__
    | abs = halved | Box.double = 5 | settings = dict(settings, shift=2.0) | log = []"""

_THEMES = {
    "core": """
        int: $digit
        int: ($int + $int)
        int: ($int - $digit)
        int: ($int * $int % 97)
        int: ($int // $positive)
        int: ($int % $positive)
        int: ($int & 15)
        int: abs($int)
        int: max($int, $int)
        int: ($int if $test else $int)
        int: int(@wholes[$index])
        float: 0.25
        float: ($float + $float)
        float: ($float * 0.5 - $int % 5)
        float: ($int % 9 / 4)
        float: @array[$index]
        float: @array[$index]
        float: float(@array[$index])
        float: ($float if $test else $float)
        test: $int % $positive == 0
        test: $int > $int
        test: $float < $float
        test: @flag
        test: not $test
        test: ($test and $test)
        test: ($test or $test)
        rare: $int % 11 == 3
        rare: $int == $digit
        statement: @int = $int
        statement: @int += $int % 7
        statement: @int += 1
        statement: @float = $float
        statement: @float += $float
        statement: @array[$index] = $float
        statement: @array[$index] += $float
        statement: @wholes[$index] = $int % 50
        statement: @flag = $test
        statement: @int1, @int2 = @int2, $int
        python: note($int)
        python: log.append($float)
        python: print($int)
        python: registry[len(registry)] = $int
        python: witness()
        python: witness()
        python: @int = cached($int % 4)
        compound: if $test:
            $block
        compound: if $test:
            $block
        else:
            $block
        compound: if $rare:
            $python
        compound: if $rare:
            $python
            $statement
        loop: for %int in range(@count):
            $body
        loop: for %index in range(SIZE):
            $body
        loop: for %index in range(11, 0, -1):
            $body
        else:
            $block
        loop: for %index, %float in enumerate(@array):
            $body
        loop: for %float, %int in zip(@array, range(@count)):
            $body
        loop: %steps1 = 0
        &while %steps1 < @count:
            %steps1 += 1
            $body
        loop: %steps1 = 0
        &while (%steps1 := %steps1 + 1) < 15 and not $rare:
            $body
        else:
            $block
        loop: %steps1 = 0
        &while True:
            %steps1 += 1
            if %steps1 > @count:
                break
            $body
        jump: if $rare:
            break
        jump: if $test:
            continue
        jump: if $rare:
            $statement
            $return
        jump: if $rare:
            $python
            continue
    """,
    "arrays": """
        array: (@array * 0.5 + $float)
        array: (@array - @array)
        array: @array[::-1]
        array: @array.copy()
        array: np.where(@array > $float, @array, 1.0)
        array: (@array if $test else @array)
        array: @grid[:, $int % 3]
        array: np.zeros(SIZE)
        int: int((@wholes % 5).sum())
        int: @wholes[$index]
        int: len(@array[@array > $float])
        float: @grid[$index, 1]
        float: abs($array).max()
        test: @array is @array
        test: ($array > $float).any()
        statement: @array = $array
        statement: @array += $array
        statement: @array *= 0.5
        statement: @array[1:] = @array[:-1]
        statement: @array[:] = $array
        statement: @array1, @array2 = @array2, @array1
        statement: @grid[$index] += $float
        statement: np.add(@array, 1, out=@array)
        statement: @array1[@array1 > $float] = 0.5
        statement: @wholes.sort()
        python: note(@array)
        python: memoryview(@array)[0] = 2.0
        loop: for %row1 in @grid:
            %row1[0] += $float
            $body
    """,
    "lists": """
        list: [$int, $int]
        list: @list[1:]
        list: sorted(@list)
        list: [%int1 % 7 + $int for %int1 in @list]
        list: [%int1 for %int1 in range(@count) if $test]
        list: (@list if $test else @list)
        list: [0] * ($int % 4 + 1)
        list: @wholes.tolist()
        int: len(@list)
        int: @list1[$int % len(@list1)]
        int: @list[-1]
        int: sum(@list)
        int: @list.count($int)
        int: bisect.bisect(sorted(@list), $int)
        float: @floats[0]
        float: max(@floats)
        test: $int in @list
        test: @list is @list
        test: @list == @list
        statement: @list.append($int)
        statement: @list.append($int)
        statement: @floats.append($float)
        statement: @list1[$int % len(@list1)] = $int
        statement: @list[0] += 1
        statement: @list = $list
        statement: @list += [$int]
        statement: @list.extend(($int, 2))
        statement: @list.extend($int for _ in range(2))
        statement: @list.insert($int % 3, $int)
        statement: @list.sort(key=lambda item: -item % 5)
        statement: @list.reverse()
        statement: @list[:1] = [$int, 0]
        statement: if len(@list1) > 1:
            @int = @list1.pop()
        statement: if len(@list1) > 2:
            del @list1[1]
        loop: for %int in @list:
            $body
        loop: for %int, %int in enumerate(reversed($list)):
            $body
        loop: for %int in reversed(@list1):
            $body
            if $rare:
                @list1.insert(witness(), 5)
        loop: for %float in @floats:
            $body
    """,
    "nests": """
        list: @lists[$int % 2]
        array: @arrays[-1]
        array: (@array + 1)
        int: @lists[$int % 2][0]
        int: len(@lists[-1])
        float: @arrays[0][$index]
        statement: @lists.append($list)
        statement: @lists[0].append($int)
        statement: @lists[$int % 2][0] = $int
        statement: @list = $list
        statement: @list[0] += 1
        statement: @lists = [[0] * 2 for _ in range(3)]
        statement: @arrays.append($array)
        statement: @arrays[$int % 2][$index] += 1
        statement: @arrays[0] = $array
        statement: @array = $array
        loop: for %array in @arrays[:3]:
            $body
        loop: for %list in @lists[:4]:
            $body
    """,
    "dicts": """
        dict: {$int % 5: $int}
        dict: dict(@dict)
        dict: (@dict | {1: $int})
        dict: {%int1: $int for %int1 in range(3)}
        int: @dict.get($int % 7, 0)
        int: @dict.setdefault($int % 7, $int)
        int: @dict.pop($int % 7, 1)
        int: len(@dict)
        int: sum(@dict.values())
        int: settings['gain']
        int: @cells.get(($int % 2, 1), 0)
        float: @names['b']
        float: @names.get('a', $float)
        float: settings['shift']
        test: $int % 7 in @dict
        test: 'c' in @names
        test: @dict == @dict
        statement: @dict[$int % 7] = $int
        statement: @dict[1] = $int
        statement: @dict1[$index1] = @dict1.get($index1, 0) + 1
        statement: @dict = $dict
        statement: @dict.update({2: $int})
        statement: @names['b'] += $float
        statement: @names['c'] = $float
        statement: @names.pop('a', None)
        statement: @names['a' if $test else 'b'] = $float
        statement: @cells[$int % 2, $int % 3] = $int
        statement: settings['gain'] = $int % 5
        statement: if 1 in @dict1:
            del @dict1[1]
        loop: for %int, %int in @dict.items():
            $body
        loop: for %int in @dict:
            $body
        loop: for %int in list(@dict):
            $body
    """,
    "sets": """
        set: {$int % 40, 8}
        set: (@set | @set)
        set: {%int1 % 9 for %int1 in range(@count)}
        int: len(@set)
        int: min(@set, default=0)
        test: $int % 9 in @set
        test: @set <= @set
        statement: @set.add($int % 40)
        statement: @set.add($int % 40)
        statement: @set.discard($int % 9)
        statement: @set = $set
        statement: @set ^= {$int % 9}
        loop: for %int in @set:
            $body
        loop: for %int in list(@set):
            $body
    """,
    "queues": """
        int: len(@deque)
        int: @deque[0]
        float: @heap[0][0]
        statement: @deque.append($int)
        statement: @deque.appendleft($int)
        statement: @deque.rotate(1)
        statement: if len(@deque1) > 1:
            @int = @deque1.popleft()
        statement: heapq.heappush(@heap, ($float, $int))
        statement: heapq.heappush(@heap, ($float, $int))
        statement: heapq.heappush(@list, $int)
        statement: bisect.insort(@list, $int)
        statement: if len(@heap1) > 1:
            @float, @int = heapq.heappop(@heap1)
        loop: %steps1 = 0
        &while @deque1 and %steps1 < 20:
            %steps1 += 1
            @int = @deque1.pop()
            $body
    """,
    "text": """
        text: @text[1:]
        text: @text[::-1]
        text: (@text[:5] + 'a')
        text: str($int)
        text: f"{@int}:{@float:.2f}"
        text: ('ab' if $test else 'c')
        text: @text.upper()
        text: chr(97 + $int % 3)
        int: len($text)
        int: ord(@text1[$int % len(@text1)])
        int: @text.find('b')
        int: @text.count($text)
        int: @bytes1[$int % len(@bytes1)]
        test: $text == $text
        test: $text < @text
        test: 'b' in $text
        test: @text.startswith('a')
        statement: @text = $text
        statement: @text += 'b'
        statement: @names[$text[:1]] = $float
        python: print($text, $int, end='')
        loop: for %text in @text:
            $body
        loop: for %int in @bytes:
            $body
    """,
    "instances": """
        box: @box.partner
        box: Box($int)
        box: (@box if $test else @box)
        int: @box.count
        int: $box.count
        int: @box.double
        int: @box.rate
        int: @box.first
        int: @box.advance($int % 3)
        int: @box($int)
        int: getattr(@box, 'extra', 0)
        int: vars(@box)['count']
        int: len(@box.items)
        float: @box.level
        float: @box.values[$index]
        test: @box is $box
        test: @box
        test: isinstance(@box, Lighter)
        test: hasattr(@box, 'extra')
        statement: @box.count += 1
        statement: $box.count = $int
        statement: @box.level = $float
        statement: @box.double = $int
        statement: @box.extra = $int
        statement: @box.rate = $int
        statement: @box.advance(1)
        statement: @box.values[$index] = $float
        statement: @box.values = @array
        statement: @box.items.append($int)
        statement: @box.partner = $box
        statement: @box = $box
        statement: Box.rate = $int % 5
        statement: setattr(@box, 'count', $int)
        statement: vars(@box)['count'] = $int
        statement: if hasattr(@box1, 'extra'):
            del @box1.extra
        python: note(@box)
        python: @box = copy.copy(@box)
    """,
    "protocols": """
        point: Point($int, $float)
        point: (@point + Point(1, $float))
        point: min(@point, @point)
        point: dataclasses.replace(@point, x=$int)
        int: $point.x
        int: @ring[$int]
        int: len(@ring)
        float: @point.y
        test: @point == $point
        test: @point < @point
        test: $int in @ring
        statement: @point += $point
        statement: @point = $point
        statement: @point.x = $int
        statement: @ring[$int] = $int % 50
        statement: @ring[$int] += 1
        statement: log.append($point)
        loop: for %int in @ring:
            $body
    """,
    "records": """
        pair: Pair($int, $float)
        pair: Vector($int, $float)
        pair: @pair._replace(left=$int)
        pair: (Vector(1, 0.5) + @pair)
        tuple: ($int, $int)
        tuple: @tuple[::-1]
        tuple: divmod($int, $positive)
        mode: (Mode.LOW if $test else Mode.OFF)
        mode: Mode($int % 3 + 1)
        int: $pair.left
        int: len(2 * @pair)
        int: @tuple[$int % 2]
        int: @mode.value
        int: (@mode * ($int % 9))
        int: (Level.TWO + $int)
        int: (@maybe or 2)
        float: @pair.total()
        float: @pair[1]
        test: @mode is Mode.LOW
        test: @tuple < $tuple
        test: $int in @tuple
        test: @maybe is None
        statement: @pair = $pair
        statement: @tuple = $tuple
        statement: @mode = $mode
        statement: @int, @float = $pair
        statement: @int, *@list = $tuple
        statement: @maybe = $int if $test else None
        compound: match $int % 4, @mode:
            case 0, _:
                $block
            case (%int, Mode.LOW) if $test:
                $block
        loop: for %int in @tuple:
            $body
    """,
    "functions": """
        function: adding($int)
        function: (lambda value: value + @int)
        function: (halved if $test else scaled)
        int: @function($int % 99)
        int: @function($int % 99)
        int: halved($int)
        int: deposit($int)
        statement: deposit($int)
        int: scaled($int % 99)
        int: scaled(shift=$int, value=2)
        int: $helper
        int: $helper
        int: $closure
        int: $closure
        int: sum(map(@function, range(3)))
        int: max(range(4), key=@function)
        int: functools.reduce(lambda total, item: total + item + @int, (1, 2), 0)
        statement: @function = $function
        statement: $helper
        statement: $closure
        statement: @int += $closure % 7
        python: registry['callback'] = lambda: @int
        python: note(registry.get('callback', int)())
    """,
    "recursion": """
        int: depth_of($int % 999)
        int: ways($int % 6)
        int: $recursion
        int: $recursion
        test: is_even($int % 9)
        statement: spread(@array, 0, $index, $float)
    """,
    "draws": """
        int: random.randrange(9)
        int: @source.randint(1, 6)
        int: random.choice((2, 3, 5))
        int: int(@generator.integers(9))
        int: np.random.randint(9)
        int: @generator.poisson(2.0)
        int: @legacy.randint(1 + $int % 5)
        int: @source.getrandbits(5)
        float: random.random()
        float: @source.uniform(-1, 1)
        float: random.gauss(0, 1)
        float: @generator.random()
        float: @generator.normal($float, 2)
        float: np.random.rand()
        float: @legacy.standard_normal()
        test: @generator.random() < 0.5
        statement: @array += @generator.random(SIZE)
        statement: @generator.shuffle(@array)
        statement: @wholes = np.random.permutation(SIZE)
        statement: random.shuffle(@list)
        python: random.seed($digit)
        python: np.random.seed($digit)
        python: @generator = np.random.default_rng($digit)
    """,
    "libraries": """
        int: math.gcd($int, 12)
        int: math.comb($int % 9, 2)
        int: math.isqrt(abs($int))
        int: round($float % 99)
        int: operator.add($int, 1)
        int: statistics.median_low([$int, 2, 5])
        int: len(np.unique(@wholes))
        int: int(@frame['size'].iloc[$index])
        int: len(@frame)
        float: math.sqrt(abs($float))
        float: math.fsum((0.1, $float % 9))
        float: math.copysign(2.0, $int)
        float: np.median(@wholes)
        float: @frame.at[$index, 'price']
        statement: @array = @frame['price'].to_numpy(copy=True)
        statement: @array = pd.Series(@array).shift(1, fill_value=0.5).to_numpy(copy=True)
        statement: @frame['price'] = @array
        statement: np.put(@array, $index, $float)
        statement: np.copyto(@array, @array)
        statement: operator.setitem(@array, $index, $float)
        statement: @wholes = np.setxor1d(np.arange(24), @wholes)[:SIZE]
        python: @frame.loc[$index, 'size'] = $int % 50
        python: registry['series'] = pd.Series(@array, copy=False)
        python: note(np.apply_along_axis(lambda row: witness() + row[0], 0, @grid))
        loop: for %float in @frame['price'].to_numpy():
            $body
        loop: for %int in @frame['size']:
            $body
    """,
    "generators": """
        int: next(@iterator)
        int: next(@iterator, 0)
        int: sum($int % 9 for %int in range(4))
        int: next((%int1 for %int1 in range(9) if $test), -1)
        int: sum($producer)
        test: any($test for %index in range(5))
        statement: @iterator = iter(range($int % 5, 500))
        statement: @iterator = (%int1 + @int for %int1 in range(500))
        int: max($producer, key=note, default=0)
        statement: @list = list($producer)
        loop: for %int in itertools.accumulate($producer):
            $body
        loop: for %int in $producer:
            $body
        loop: for %int in $producer:
            $body
        loop: for %int, %index in zip(@iterator, range(SIZE)):
            $body
        loop: for %row1 in windows(@array):
            %row1[0] += 1
            $body
        loop: for %int in ticking(@box, @count):
            $body
        loop: for %int, %index in itertools.product(range(3), range(4)):
            $body
    """,
    "errors": """
        int: (60 // ($int % 13))
        int: checked($int)
        int: int(@wholes[$int % 13])
        float: (1.0 / ($int % 13))
        float: math.sqrt($int % 13 - 1)
        statement: assert not $rare, $int
        statement: @array[$int % 13] = $float
        statement: @wholes[$index] = $int * 2**59
        statement: if $rare:
            raise RefusedError($int)
        python: del @int
        compound: try:
            $block
            @int = 60 // ($int % 5)
            $block
        except ZeroDivisionError:
            $block
        compound: try:
            $block
        except (ValueError, IndexError) as error:
            note(type(error))
        else:
            $block
        compound: try:
            $block
        finally:
            $block
        compound: with @box:
            $block
        compound: with raised(@box):
            $block
        compound: with contextlib.suppress(ArithmeticError, LookupError):
            $block
        compound: with np.errstate(all='ignore'):
            $block
        loop: try:
            $loop
        except Exception:
            $block
        loop: try:
            $loop
        finally:
            note(@int)
        loop: with @box:
            $loop
    """,
    "wide": """
        int: (($int * 6364136223846793005 + 1) % 2**64)
        int: (($int ^ 14695981039346656037) * 1099511628211 & 0xFFFFFFFFFFFFFFFF)
        int: ($int >> 40)
        int: (($int % 99) << ($int % 70))
        int: (3 ** ($int % 45))
        int: -$int
        int: pow($int, 5, 2**61 - 1)
        float: ($int % 2**70 / 3)
        statement: @int1 = @int1 * 1000003 + $int % 9
        statement: @int *= 37
        statement: @int <<= 7
        statement: @int += 2**61
        statement: @int %= 1000
    """,
}


def alternatives(text):
    return re.split(r"\s+\| ", text)


def _parsed(text):
    forms = {}
    for kind, form in re.findall(r"^(\w+): (.*(?:\n(?!\w+: ).+)*)", textwrap.dedent(text), re.MULTILINE):
        forms.setdefault(kind, []).append(form.replace("\n&", "\n"))
    return forms


THEMES = {name: _parsed(text) for name, text in _THEMES.items()}
