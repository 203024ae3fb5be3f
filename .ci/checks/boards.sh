# The C, Arduino and MicroPython examples, built as their pages say, in closed loop.
source .ci/bare-metal.sh
source .ci/page.sh
PATH=$(dirname "$TREEFORGE"):$PATH:$CI_TOOLS/micropython/bin
repository=$PWD
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cp -r firmware-example/{hotend.policy,c,arduino,micropython} "$scratch"
cd "$scratch"

for example in c arduino micropython; do
    page_script $example/README.md sh >$example/page.sh
    (cd $example && timeout 600 bash -euo pipefail page.sh >output </dev/null) || { cat $example/output && false; }
done

# The Arduino IDE's flags for an Uno, from the core's platform.txt.
cd arduino
platform=$(find "$CI_TOOLS/bare-metal/usr" /usr -path '*/share/arduino/hardware/arduino/avr' -prune -print -quit)
core=$platform/cores/arduino
flags=(-mmcu=atmega328p -DF_CPU=16000000L -DARDUINO=10819 -Os -flto -ffunction-sections -fdata-sections
    -I "$core" -I "$platform/variants/standard")
cpp_flags=(-std=gnu++11 -fno-exceptions -fno-threadsafe-statics)
avr-gcc "${flags[@]}" -std=gnu11 -c "$core"/{hooks,wiring,wiring_analog,wiring_digital}.c
avr-gcc "${flags[@]}" "${cpp_flags[@]}" -c "$core/main.cpp"
avr-gcc "${flags[@]}" "${cpp_flags[@]}" -Wall -Wextra -Werror -include Arduino.h -c -x c++ hotend/hotend.ino
avr-gcc "${flags[@]}" -Wl,--gc-sections ./*.o -o sketch.elf
avr-objdump --section-headers --syms sketch.elf >symbols
test "$(grep --count --extended-regexp '__fp_|sf3$' symbols)" = 0
cc "$repository/tests/boards/arduino_uno.c" -lsimavr -o uno
sed -n 's/hotend\/hotend.h/hotend.blob/; s/--name hotend//; 1,2p' page.sh | bash -e >/dev/null
cd ..

timeout 600 python -m unittest discover --start-directory "$repository/tests/boards"
