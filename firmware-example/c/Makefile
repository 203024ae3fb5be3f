TREEFORGE ?= treeforge
POLICY ?= ../hotend.policy
CFLAGS = -mthumb -mcpu=cortex-m4 -mfpu=fpv4-sp-d16 -mfloat-abi=hard -std=c99 -Os -ffreestanding \
	-Wall -Wextra -Wconversion -pedantic -Werror

firmware.elf: main.c qemu_board.c board.h hotend.h link.ld
	arm-none-eabi-gcc $(CFLAGS) main.c qemu_board.c -nostdlib -lgcc -T link.ld -o $@

hotend.h: $(POLICY)
	$(TREEFORGE) emit $< --name hotend -o $@

# With `sleep=off`, the clock jumps ahead while the core waits for an interrupt.
run: firmware.elf
	qemu-system-arm -M mps2-an386 -display none -nic none -icount shift=0,sleep=off \
		-chardev stdio,id=host -semihosting-config enable=on,chardev=host -kernel $<

.PHONY: run
