.PHONY: demo
demo: $(PROGRAM) ## train, change the grid half-way, and compare with an unbroken run
	@input/demo.sh $(PROGRAM) $(BUILD)/demo
