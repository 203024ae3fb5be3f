/* Runs an AVR firmware in simavr. Reads of GPIOR0 take the bytes of the file `rows`, and writes go
 * to the file `answers`. For each call of the measured function, the file `counts` receives its
 * instructions and its cycles.
 *
 * Arguments: the chip, the ELF file, and the byte address of that function. */
#include <stdio.h>
#include <stdlib.h>

#include <simavr/sim_avr.h>
#include <simavr/sim_elf.h>
#include <simavr/sim_io.h>

enum { GPIOR0_ADDRESS = 0x3e };

static uint8_t read_byte(avr_t *avr, avr_io_addr_t address, void *file) {
    return (uint8_t)fgetc(file);
}

static void write_byte(avr_t *avr, avr_io_addr_t address, uint8_t byte, void *file) {
    fputc(byte, file);
}

static void write_word(uint32_t word, FILE *file) {
    for (int shift = 0; shift < 32; shift += 8) {
        fputc((uint8_t)(word >> shift), file);
    }
}

static void run_instruction(avr_t *avr) {
    if (avr_run(avr) != cpu_Running) {
        fprintf(stderr, "the firmware stopped at address 0x%x\n", (unsigned)avr->pc);
        exit(1);
    }
}

/* Runs from the first instruction of a function to its return. */
static void measure_call(avr_t *avr, FILE *counts) {
    const uint8_t *stack = &avr->data[avr->data[R_SPH] << 8 | avr->data[R_SPL]];
    const avr_flashaddr_t return_address = (avr_flashaddr_t)(stack[1] << 8 | stack[2]) * 2;
    const avr_cycle_count_t first_cycle = avr->cycle;
    uint32_t instruction_count = 0;
    for (; avr->pc != return_address; instruction_count++) {
        run_instruction(avr);
    }
    write_word(instruction_count, counts);
    write_word((uint32_t)(avr->cycle - first_cycle), counts);
}

int main(int argument_count, char **arguments) {
    static elf_firmware_t firmware;
    FILE *rows = fopen("rows", "rb"), *answers = fopen("answers", "wb"), *counts = fopen("counts", "wb");
    avr_t *avr = argument_count == 4 ? avr_make_mcu_by_name(arguments[1]) : NULL;
    if (!rows || !answers || !counts || !avr || elf_read_firmware(arguments[2], &firmware) != 0) {
        perror("cannot start the emulator");
        return 1;
    }
    const avr_flashaddr_t measured_address = (avr_flashaddr_t)strtoul(arguments[3], NULL, 10);
    avr_init(avr);
    avr_load_firmware(avr, &firmware);
    avr_register_io_read(avr, GPIOR0_ADDRESS, read_byte, rows);
    avr_register_io_write(avr, GPIOR0_ADDRESS, write_byte, answers);
    while (!feof(rows) && !ferror(rows)) {
        if (avr->pc == measured_address) {
            measure_call(avr, counts);
        }
        run_instruction(avr);
    }
    if (ferror(answers) || ferror(counts) || fclose(answers) != 0 || fclose(counts) != 0) {
        perror("cannot write the results");
        return 1;
    }
    return 0;
}
